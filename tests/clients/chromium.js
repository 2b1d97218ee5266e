// Starts the Chromium that is on PATH, with nothing of its own to fetch.
"use strict";
const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");

exports.launch = () =>
  chromium.launch({
    executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
    args: ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"],
  });
