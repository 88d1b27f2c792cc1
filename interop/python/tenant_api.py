"""The tenant's other ways in: the HTTP API, and the buslane command."""

import json
import os
import subprocess
import urllib.request


def post(url, token, body):
    headers = {"Authorization": "Bearer " + token}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxies.open(request, timeout=30) as response:
        return json.load(response)


def call(route, **body):
    return post(f"{os.environ['TENANT_API_URL']}/v1/{route}", os.environ["TENANT_TOKEN"], body)


def mint(**grant):
    return call("token", **grant)["token"]


def revoke(token):
    config = os.environ["TENANT_CONFIG"]
    command = [os.environ["BUSLANE"], "token", "revoke", "--config", config, token]
    subprocess.run(command, check=True, timeout=30)
