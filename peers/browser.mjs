// Chromium, kept to this machine.
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  chromiumSandbox: process.getuid() !== 0,
  args: ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
