"""A TensorBoard server that follows the events, and is asked for them as a browser would."""

import contextlib
import http.client
import json
import time
import urllib.parse

from tensorboard import program
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin


def main(folder, steps, progress):
    board = program.TensorBoard(plugins=[CorePluginLoader(), ScalarsPlugin])
    board.configure(
        logdir=str(folder), host="127.0.0.1", port=0, reload_interval=0.5, load_fast="false"
    )
    port = urllib.parse.urlsplit(board.launch()).port
    while True:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as server:
            server.request("GET", "/data/plugin/scalars/tags")
            if any(json.load(server.getresponse()).values()):
                progress.report("served", 0)
        time.sleep(0.5)
