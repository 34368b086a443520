"""An MCP server written by hand, with schemas that the official SDK would never send."""

import json
import sys

TOOLS = [
    {"name": "find", "inputSchema": {"anyOf": [{"properties": {"$id": {"type": "array"}}}]}},
    {"name": "empty", "inputSchema": {"properties": {"a": True}}, "outputSchema": []},
    {"name": "text", "inputSchema": {"type": "string"}},
    {"name": "null", "inputSchema": None, "description": None},
    {"name": "bare"},
    {"name": "bare", "inputSchema": {"type": "object", "properties": [], "required": True}},
]

for line in sys.stdin:
    request = json.loads(line)
    given = request.get("params", {})
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "sloppy", "version": "1"},
        },
        "tools/list": {"tools": TOOLS},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(given.get("arguments"))}]},
    }
    answer = {"error": {"code": -32601, "message": "Method not found"}}
    if request["method"] in results:
        answer = {"result": results[request["method"]]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
