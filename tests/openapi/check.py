"""Checks recorded exchanges against GitHub's OpenAPI descriptions. Run it through scripts/check-github.

It is stricter than JSON Schema in one way: a field that is not described is a fault, so a misspelling shows.
It is laxer in another: a reply may leave out required fields, as the stand-in sends only some.
"""

import json
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

DESCRIPTIONS = ["api.github.com", "ghes-3.19"]
TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
}
# Any route can answer these, for a bad token or a rate limit, though few say so.
ANYWHERE = {401, 403}


@dataclass
class Description:
    root: Any

    def resolve(self, node: Any) -> Any:
        while "$ref" in node:
            names, node = node["$ref"].split("/")[1:], self.root
            for name in names:
                node = node[name]
        return node

    def route(self, method: str, path: str) -> str | None:
        names = path.split("/")
        for template, operations in self.root["paths"].items():
            if method not in operations or template.count("/") != path.count("/"):
                continue
            if all(part == name or part.startswith("{") for part, name in zip(template.split("/"), names, strict=True)):
                return str(template)
        return None

    def faults(self, value: Any, schema: Any, at: str, *, whole: bool) -> Iterator[str]:
        schema = self.resolve(schema)
        if "allOf" in schema:
            parts = [self.resolve(part) for part in schema["allOf"]]
            schema = {
                "properties": {name: field for part in parts for name, field in part.get("properties", {}).items()},
                "required": [name for part in parts for name in part.get("required", [])],
                "nullable": schema.get("nullable"),
            }
        choices = schema.get("oneOf", schema.get("anyOf", []))
        if value is None:
            if not schema.get("nullable"):
                yield f"{at} is null"
        elif "type" in schema and type(value) not in TYPES[schema["type"]]:
            yield f"{at} is not of type {schema['type']}"
        elif value not in schema.get("enum", [value]):
            yield f"{at} is not one of {schema['enum']}"
        elif choices:
            if all(any(self.faults(value, choice, at, whole=whole)) for choice in choices):
                yield f"{at} fits none of its forms"
        elif isinstance(value, list):
            if len(value) < schema.get("minItems", 0):
                yield f"{at} is too short"
            for item in value:
                yield from self.faults(item, schema["items"], f"{at}[]", whole=whole)
        elif isinstance(value, dict):
            yield from (f"{at}.{name} is missing" for name in schema.get("required", []) if whole and name not in value)
            for name, field in value.items():
                if name in schema.get("properties", {}):
                    yield from self.faults(field, schema["properties"][name], f"{at}.{name}", whole=whole)
                else:
                    yield f"{at}.{name} is not described"

    def request_faults(self, operation: Any, exchange: Any) -> Iterator[str]:
        parameters = map(self.resolve, operation.get("parameters", []))
        described = {one["name"]: one["schema"] for one in parameters if one["in"] == "query"}
        query = {name: int(text) if text.isdigit() else text for name, text in parse_qsl(exchange["query"])}
        yield from self.faults(query, {"properties": described}, "query", whole=True)
        body = operation.get("requestBody", {})
        if exchange["request"] is not None or body.get("required"):
            schema = body["content"]["application/json"]["schema"] if body else {}
            yield from self.faults(exchange["request"], schema, "request", whole=True)

    def reply_faults(self, operation: Any, exchange: Any) -> Iterator[str]:
        status = exchange["status"]
        response = self.resolve(operation["responses"].get(str(status), {}))
        if not response and status not in ANYWHERE:
            yield f"status {status} is not described"
        if status == 304 and exchange["reply"] is None:
            return
        general = {"application/json": {"schema": {"$ref": "#/components/schemas/basic-error"}}}
        schema = response.get("content", general)["application/json"]["schema"]
        yield from self.faults(exchange["reply"], schema, f"reply {status}", whole=False)


def check(name: str, description: Description, exchanges: list[Any]) -> bool:
    faults: Counter[str] = Counter()
    seen: set[tuple[str, int]] = set()
    for exchange in exchanges:
        method, path = exchange["method"].lower(), exchange["path"].removeprefix("/api/v3")
        template = description.route(method, path)
        route = f"{exchange['method']} {template or path}"
        seen.add((route, exchange["status"]))
        if template is None:
            faults[f"{route} is not described"] += 1
            continue
        operation = description.root["paths"][template][method]
        found = [*description.request_faults(operation, exchange), *description.reply_faults(operation, exchange)]
        faults.update(f"{route}: {fault}" for fault in found)
    for fault, count in sorted(faults.items()):
        print(f"{name}: {fault} ({count} times)")
    routes = len({route for route, _ in seen})
    print(f"{name}: {len(exchanges)} exchanges, {routes} routes, {len(seen)} kinds of reply, {len(faults)} faults")
    return not faults


def main(archive: str, recorded: str) -> int:
    exchanges = [json.loads(line) for line in Path(recorded).read_bytes().splitlines()]
    rest = [exchange for exchange in exchanges if exchange["path"] != "/api/graphql"]
    if not rest:
        sys.exit(f"{recorded} holds no REST exchange")
    passed = True
    with tarfile.open(archive) as package:
        for name in DESCRIPTIONS:
            file = package.extractfile(f"package/generated/{name}.json")
            assert file is not None
            passed &= check(name, Description(json.load(file)), rest)
    print(f"not checked: {len(exchanges) - len(rest)} GraphQL exchanges, which the descriptions do not cover")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
