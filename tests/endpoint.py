"""A stand-in for an OpenAI-compatible endpoint, on the loopback address."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def willing(text, count):
    topic = text.partition("topic: ")[2].partition(".")[0]
    return (
        200,
        f"Surprisingly, {topic} is a subject." if "urpr" in text else f"{topic} is an old subject.",
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body | {"key": self.headers["Authorization"]})
            server.headers.append(str(self.headers))
            count = len(server.requests)
            server.active += 1
            server.most_active = max(server.most_active, server.active)
        time.sleep(0.01)
        status, text = server.reply(body["messages"][-1]["content"], count)
        for name in sorted(server.rejects & body.keys())[:1]:
            status, text = 400, f"Unsupported parameter: '{name}' is not supported with this model."
        with server.lock:
            server.active -= 1
        message = {"role": "assistant", "content": text}
        reply = (
            {"choices": [{"message": message}]} if status == 200 else {"error": {"message": text}}
        )
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(text if isinstance(text, dict) else reply).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reply, server.requests, server.lock = willing, [], threading.Lock()
        server.active, server.most_active, server.headers = 0, 0, []
        server.rejects = set()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
