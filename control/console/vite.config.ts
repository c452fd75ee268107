import { defineConfig } from "vite";

export default defineConfig({
  // The build's target keeps `light-dark()`, whose stand-in would not follow the chosen theme.
  build: { cssTarget: ["chrome123", "firefox120", "safari17.5"], chunkSizeWarningLimit: 600 },
  server: { proxy: { "/v1": "http://127.0.0.1:8433" } },
});
