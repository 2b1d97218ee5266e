"""A sandbox calls GitHub with the token in your GITHUB_TOKEN, and never sees that token."""

import os

from stockade import Client

CALL = 'curl -fsS -H "Authorization: Bearer $TOKEN" https://api.github.com/user'

with Client() as client:
    client.secrets.set("example", os.environ["GITHUB_TOKEN"], hosts=["api.github.com"], env="TOKEN")
    try:
        with client.sandboxes.create(secrets=["example"]) as sandbox:
            print("the sandbox has:", sandbox.run("printenv TOKEN").stdout.strip())
            print("the host answers:", sandbox.run(CALL, check=True).stdout)
    finally:
        client.secrets.delete("example")
