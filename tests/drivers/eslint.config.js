const { recommended } = require("@eslint/js").configs;

module.exports = [
  recommended,
  {
    languageOptions: {
      ecmaVersion: 2022,
      sourceType: "commonjs",
    },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
    },
  },
  {
    files: ["tests/**"],
    languageOptions: {
      globals: Object.fromEntries(Object.getOwnPropertyNames(globalThis).map((name) => [name, "readonly"])),
    },
  },
  {
    files: ["**/driver.js"],
    rules: {
      // A call can hide a global, so the driver takes its own copies from globalThis.
      "no-restricted-globals": [
        "error",
        ...Object.getOwnPropertyNames(globalThis).filter((name) => /^[A-Z]/.test(name)),
      ],
    },
  },
];
