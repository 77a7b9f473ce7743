"""Receives webhooks, verifies each with the official library, and prints it as a line of JSON.

Its argument is the file that holds the secret. It refuses the first attempt of each message, so that all are retried.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from standardwebhooks import Webhook

refused: set[str] = set()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        news = Webhook(Path(sys.argv[1]).read_text().strip()).verify(body, dict(self.headers))
        message_id = self.headers["webhook-id"]
        if message_id in refused:
            print(json.dumps({"id": message_id, "path": self.path, **news}))
        self.send_response(204 if message_id in refused else 503)
        self.end_headers()
        refused.add(message_id)


server = HTTPServer(("127.0.0.1", 0), Receiver)
print("listening", server.server_port)
server.serve_forever()
