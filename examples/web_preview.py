"""Serves a page from a sandbox, at a private link for your browser."""

from stockade import Sandbox

with Sandbox() as sandbox:
    sandbox.files.write("site/index.html", "<h1>Hello from a sandbox</h1>\n")
    sandbox.start("python3 -m http.server 8000", cwd="site")

    # A request to the link waits for the server to listen.
    print(sandbox.url(8000, ttl_s=600).url, flush=True)
    input("Press Enter to end it. ")
