"""A web server on loopback whose connections share a fixed number of bytes a second."""

import contextlib
import http.server
import multiprocessing
import re
import socket
import threading
import time
from pathlib import Path

PIECE_BYTES = 16384


def serve(listener, folder, rate):
    lock, paid_until = threading.Lock(), [0.0]

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_GET(self):
            path = Path(folder, Path(self.path).name)
            size = path.stat().st_size
            start = int((re.findall(r"bytes=(\d+)-", self.headers["Range"] or "") or [0])[0])
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", size - start)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
            self.end_headers()
            with path.open("rb") as file, contextlib.suppress(ConnectionError):
                file.seek(start)
                while piece := file.read(PIECE_BYTES):
                    with lock:
                        due = paid_until[0] = (
                            max(paid_until[0], time.monotonic()) + len(piece) / rate
                        )
                    time.sleep(max(due - time.monotonic(), 0))
                    self.wfile.write(piece)

    server = http.server.ThreadingHTTPServer(None, Handler, bind_and_activate=False)
    server.socket = listener
    server.serve_forever()


@contextlib.contextmanager
def slow_server(folder, rate):
    """Yields its URL. It has a process of its own, so the trainer's GIL doesn't slow it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(
            target=serve, args=(listener, folder, rate)
        )
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.terminate()
            process.join()
