-- wrk calls these functions, and reads these variables from each thread.
std = "luajit"
read_globals = { "wrk" }
globals = { "setup", "init", "request", "response", "done", "wrong", "sample" }
