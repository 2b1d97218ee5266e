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
    files: ["**/dashboard/page/*.js"],
    languageOptions: { sourceType: "module" },
    rules: {
      // tsc checks names, and knows the browser's.
      "no-undef": "off",
      // What a sandbox wrote must stay text.
      "no-restricted-syntax": [
        "error",
        "Identifier[name=/HTML$|HTMLUnsafe$|^(DOMParser|createContextualFragment|srcdoc|eval|write|writeln)$/]",
      ],
    },
  },
  {
    // They share one scope, in which tsc checks names.
    files: ["**/inside/javascript/*.js"],
    rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] },
    languageOptions: { sourceType: "script" },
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
