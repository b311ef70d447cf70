"""Counts in memory, writes each number to SQLite, and reports on port 8000."""

import json
import os
import socket
import sqlite3
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

DATABASE = "count.db"
BORN = os.urandom(8).hex()
turn = threading.Lock()
count = 0


def write() -> None:
    global count
    db = sqlite3.connect(DATABASE)
    while True:
        with turn, db:
            count += 1
            # The name is read first, so a row with a fork's name has randomness drawn in that fork.
            row = (count, socket.gethostname(), os.urandom(8).hex())
            db.execute("insert into counts values (?, ?, ?, randomblob(500))", row)
        time.sleep(0.1)


class Report(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        host = socket.gethostname()
        with turn, closing(sqlite3.connect(DATABASE)) as db:
            rows, highest = db.execute("select count(*), max(n) from counts").fetchone()
            report = {
                "born": BORN,
                "host": host,
                "clock": time.time(),
                "count": count,
                "rows": rows,
                "highest": highest,
                "integrity": db.execute("pragma integrity_check").fetchone()[0],
                "drawn": [
                    r
                    for (r,) in db.execute(
                        "select random from counts where host = ? limit 50", (host,)
                    )
                ],
            }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(report).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


with closing(sqlite3.connect(DATABASE)) as setup:
    setup.execute(
        "create table counts (n integer primary key, host text, random text, padding blob)"
    )
    setup.execute("create index by_random on counts (random)")
threading.Thread(target=write, daemon=True).start()
HTTPServer(("127.0.0.1", 8000), Report).serve_forever()
