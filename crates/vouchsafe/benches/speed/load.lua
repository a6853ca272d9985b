-- Sends body.json with the lines of headers.txt, and checks every reply. NONCE becomes a value that no other request
-- has, and TOKEN each line of tokens.txt in turn.
local function read(name)
  local file = assert(io.open(name))
  local text = file:read("*a")
  file:close()
  return text
end

local threads = {}
local requests = {}
local sent = 0
local expected, run
wrong = 0
sample = ""

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  expected, run = args[1], args[2]
  for token in read("tokens.txt"):gmatch("[^\n]+") do
    local headers = {}
    for name, value in read("headers.txt"):gsub("TOKEN", token):gmatch("([^\n:]+): ([^\n]+)") do
      headers[name] = value
    end
    local whole = wrk.format("POST", nil, headers, read("body.json"))
    local before, after = whole:match("^(.*)NONCE%-+(\".*)$")
    table.insert(requests, { before or whole, after })
  end
end

function request()
  sent = sent + 1
  local parts = requests[sent % #requests + 1]
  return parts[2] and string.format("%s%s%012d%s", parts[1], run, sent, parts[2]) or parts[1]
end

function response(status, _, body)
  local tail = body:sub(-700)
  if status ~= 200 or tail:find('"isError":true', 1, true) or not tail:find(expected, 1, true) then
    wrong = wrong + 1
    sample = status .. " " .. tail
  end
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("RESULT %d %d %d %d %d", summary.requests, summary.duration, latency:percentile(50),
    threads[1]:get("wrong"), broken))
  print("SAMPLE " .. threads[1]:get("sample"):gsub("\n", " "))
end
