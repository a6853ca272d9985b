// Opens the console's pages wide and narrow, and prints what each shows. Its arguments: a sign-in link, and the
// paths. With SCREENSHOTS set to a folder, it saves a picture of each there.
import { browser } from "./browser.mjs";

const [link, ...paths] = process.argv.slice(2);
const page = await browser.newPage();
const complaints = [];
page.on("console", (message) => message.text().includes("Content Security") && complaints.push(message.text()));
await page.goto(link);

const shown = {};
for (const [place, path] of paths.entries()) {
  for (const [width, colorScheme] of [[1200, "light"], [380, "dark"]]) {
    await page.setViewportSize({ width, height: 720 });
    await page.emulateMedia({ colorScheme });
    await page.goto(new URL(path, link).href);
    if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) {
      complaints.push(`${path} is wider than ${width}`);
    }
    if ((await page.locator("script, [onerror]").count()) > 0) complaints.push(`${path} holds a script`);
    if (process.env.SCREENSHOTS) {
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/${width}-${place + 10}.png`, fullPage: true });
    }
  }
  shown[path] = await page.innerText("body");
}
console.log(JSON.stringify({ complaints, shown }));
await browser.close();
