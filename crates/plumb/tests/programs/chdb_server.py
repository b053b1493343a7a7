"""Puts the part of ClickHouse's HTTP interface that plumb uses in front of chdb. usage: PORT"""

import gzip
import importlib
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

SESSION = importlib.import_module("chdb.session").Session("chdb")
BINARY = " FORMAT RowBinary"


def answer(settings: dict[str, list[str]], body: bytes) -> bytes:
    if "query" in settings:
        Path("rows").write_bytes(body)
        SESSION.query(f"SET insert_distributed_sync = {settings['insert_distributed_sync'][0]}")
        SESSION.query(settings["query"][0].replace(BINARY, " FROM INFILE 'rows'" + BINARY))
        return b""
    sql = body.decode()
    result = SESSION.query(sql.removesuffix(BINARY), "RowBinary" if sql.endswith(BINARY) else "TSV")
    return bytes(result.bytes())


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, reply = 200, answer(parse_qs(urlsplit(self.path).query), body)
        except RuntimeError as error:
            status, reply = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
