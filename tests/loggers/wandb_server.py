"""A stateful mock of the W&B server on loopback, with the requests that the real client makes in these tests."""

import gzip
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

ENTITY = "researcher"
SWEEP_PROJECT_PATH = "team/tuning"

_TIMESTAMP = "2026-01-01T00:00:00"
_EDITABLE_FIELDS = {
    "displayName": "displayName",
    "display_name": "displayName",
    "groupName": "group",
    "jobType": "jobType",
    "notes": "notes",
    "sweep": "sweepName",
    "tags": "tags",
    "config": "config",
    "summaryMetrics": "summaryMetrics",
}


@dataclass
class StoredRun:
    path: str  # entity/project/id
    fields: dict  # by GraphQL name
    history: list = field(default_factory=list)
    files: dict = field(default_factory=dict)

    @property
    def config(self):
        return {key: item["value"] for key, item in json.loads(self.fields["config"]).items()}

    @property
    def summary(self):
        return json.loads(self.fields["summaryMetrics"])

    @property
    def metric_rows(self):
        return [row for row in self.history if "seconds" in row]

    def to_node(self):
        entity, project, run_id = self.path.split("/")
        return self.fields | {
            "id": self.path,
            "name": run_id,
            "projectId": "1",
            "user": {"name": ENTITY, "username": ENTITY},
            "project": {"id": "1", "name": project, "entity": {"id": "1", "name": entity}},
            "historyLineCount": len(self.history),
            "historyKeys": {"lastStep": max((row["_step"] for row in self.history), default=-1)},
            "historyTail": json.dumps([json.dumps(row) for row in self.history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": {}}',
        }


@dataclass
class StoredArtifact:
    fields: dict  # the input of CreateArtifact
    state: str = "PENDING"
    files: dict = field(default_factory=dict)

    @property
    def names(self):
        aliases = self.fields["aliases"] if self.state == "COMMITTED" else []
        return [f"{alias['artifactCollectionName']}:{alias['alias']}" for alias in aliases]

    def to_membership(self):
        project = {"id": "1", "internalId": "1", "name": self.fields["projectName"], "entity": {"name": ENTITY}}
        sequence = {"__typename": "ArtifactSequence", "name": self.fields["artifactCollectionName"], "project": project}
        artifact = dict.fromkeys(["description", "historyStep", "commitHash", "updatedAt"]) | {
            "__typename": "Artifact",
            "id": self.fields["clientID"],
            "artifactSequence": sequence,
            "artifactType": {"name": self.fields["artifactTypeName"]},
            "versionIndex": 0,
            "metadata": self.fields["metadata"],
            "ttlDurationSeconds": -2,
            "ttlIsInherited": False,
            "tags": [],
            "aliases": [],
            "state": self.state,
            "size": sum(map(len, self.files.values())),
            "digest": self.fields["digest"],
            "fileCount": len(self.files),
            "createdAt": _TIMESTAMP,
        }
        membership = {"__typename": "ArtifactCollectionMembership", "id": "1", "versionIndex": 0, "aliases": []}
        return membership | {
            "createdAt": _TIMESTAMP,
            "artifactCollection": sequence | {"id": "1"},
            "artifact": artifact,
        }


class _DeletedRunError(Exception):
    pass


class MockWandbServer(ThreadingHTTPServer):
    """Answers a request with `failure_status` if its path contains `failing_path`. The empty string matches all."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.failing_path = None
        self.failure_status = 503
        self.runs = {}
        self.deleted_paths = set()
        self.reports = []
        self.artifacts = []  # the index is the id
        self.sweep_config = {}
        self.pending_trials = {}  # the parameters by run id
        self.request_count = 0
        self.write_count = 0

    def get_run(self, run_id, project="attnrl", entity=ENTITY):
        return self.runs[f"{entity}/{project}/{run_id}"]

    def delete_run(self, run):
        self.deleted_paths.add(self.runs.pop(run.path).path)

    def append_file_stream(self, run_path, request):
        run = self.runs[run_path]
        files = request.get("files") or {}
        if chunk := files.get("wandb-history.jsonl"):
            offset = chunk["offset"]
            run.history[offset : offset + len(chunk["content"])] = map(json.loads, chunk["content"])
        if chunk := files.get("wandb-summary.json"):
            run.fields["summaryMetrics"] = chunk["content"][-1]
        if request.get("complete"):
            run.fields["state"] = "failed" if request.get("exitcode") else "finished"

    def execute_query(self, query, variables):
        operation_type, operation = re.search(r"(query|mutation)\s+(\w+)", query).groups()
        if operation_type == "mutation":
            self.write_count += 1
        entity = variables.get("entity") or variables.get("entityName") or ENTITY
        project = variables.get("project") or variables.get("projectName")
        run_id = variables.get("name") or variables.get("runName") or variables.get("run")
        run_path = f"{entity}/{project}/{run_id}"
        run = self.runs.get(run_path)
        match operation:
            case "Viewer" | "GetViewer" | "GetDefaultEntity":
                viewer = {"id": "1", "entity": ENTITY, "username": ENTITY, "flags": "{}", "teams": {"edges": []}}
                return {"viewer": viewer}
            case "ServerFeaturesQuery":
                return {"serverInfo": {"features": []}}
            case "RunResumeStatus":
                return {"model": {"id": "1", "name": project, "bucket": run and run.to_node()}}
            case "UpsertBucket":
                return {"upsertBucket": {"bucket": self._upsert_run(variables.get("id") or run_path, variables)}}
            case "Runs":
                return {"project": self._list_runs(f"{entity}/{project}/", json.loads(variables["filters"]))}
            case "Run" | "RunHistoryKeys" | "RunStoppedStatus":
                return {"project": {"run": run and run.to_node()}}
            case "RunParquetHistory":
                live_data = [{"_step": row["_step"]} for row in run.history]
                return {"project": {"run": {"parquetHistory": {"parquetUrls": [], "liveData": live_data}}}}
            case "HistoryPage":
                rows = [row for row in run.history if variables["minStep"] <= row["_step"] < variables["maxStep"]]
                return {"project": {"run": {"history": [json.dumps(row) for row in rows]}}}
            case "RunFiles":
                nodes = [{"id": name, "name": name, "sizeBytes": len(data)} for name, data in run.files.items()]
                return {"project": {"internalId": "1", "run": {"fileCount": len(nodes), "files": _create_page(nodes)}}}
            case "CreateRunFiles":
                files = [
                    {"name": name, "uploadUrl": f"{self.url}/upload/{run_path}/{name}"} for name in variables["files"]
                ]
                return {"createRunFiles": {"runID": run_id, "uploadHeaders": [], "files": files}}
            case "ArtifactType":
                return {"project": {"artifact": None}}
            case "CreateArtifact":
                self.artifacts.append(StoredArtifact(variables["input"]))
                artifact = {"id": str(len(self.artifacts) - 1), "state": "PENDING", "artifactSequence": {}}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest" | "UpdateArtifactManifest":
                file = {"id": "1", "uploadUrl": f"{self.url}/manifest", "uploadHeaders": []}
                return {operation[0].lower() + operation[1:]: {"artifactManifest": {"id": "1", "file": file}}}
            case "CreateArtifactFiles":
                nodes = [
                    {
                        "uploadUrl": f"{self.url}/artifact/{file['artifactID']}/{file['name']}",
                        "artifact": {"id": file["artifactID"]},
                    }
                    for file in variables["input"]["artifactFiles"]
                ]
                return {"createArtifactFiles": {"files": _create_page(nodes)}}
            case "CommitArtifact":
                self.artifacts[int(variables["artifactID"])].state = "COMMITTED"
                return {"commitArtifact": {"artifact": {"id": variables["artifactID"], "digest": ""}}}
            case "ArtifactMembershipByName":
                memberships = (item.to_membership() for item in self.artifacts if variables["name"] in item.names)
                return {"project": {"artifactCollectionMembership": next(memberships, None)}}
            case "SweepWithRuns":
                return {"project": {"sweep": {"config": json.dumps(self.sweep_config), "runs": {"edges": []}}}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "1"}}}
            case "Heartbeat":
                is_idle = not json.loads(variables["runState"])
                commands = [self._start_trial()] if is_idle and self.pending_trials else []
                return {"agentHeartbeat": {"commands": json.dumps(commands)}}
            case "GetProjects":
                names = {path.split("/")[1] for path in self.runs}
                fields = {"id": "1", "entityName": entity, "createdAt": _TIMESTAMP, "isBenchmark": False, "user": None}
                return {"models": _create_page([fields | {"name": name} for name in names])}
            case "upsertView":
                self.reports.append(variables)
                view = {"id": "report1", "displayName": variables["displayName"], "spec": variables["spec"]}
                return {"upsertView": {"view": view | {"project": {"name": project, "entityName": entity}}}}
        return {}

    def _start_trial(self):
        run_id, parameters = self.pending_trials.popitem()
        arguments = {key: {"value": value} for key, value in parameters.items()}
        self._upsert_run(f"{SWEEP_PROJECT_PATH}/{run_id}", {"config": json.dumps(arguments)})
        return {"type": "run", "run_id": run_id, "program": "", "args": arguments}

    def _upsert_run(self, path, variables):
        if path in self.deleted_paths:
            raise _DeletedRunError(f"run {path.split('/')[-1]} was previously created and deleted; try a new run name")
        defaults = dict.fromkeys(["displayName", "group", "jobType", "notes", "description", "sweepName"])
        defaults |= {"config": "{}", "summaryMetrics": "{}", "tags": [], "state": "running"}
        run = self.runs.setdefault(path, StoredRun(path, defaults))
        run.fields |= {name: variables[key] for key, name in _EDITABLE_FIELDS.items() if variables.get(key) is not None}
        if variables.get("name"):  # from `wandb.init`; the public API sends only the storage id
            run.fields["state"] = "running"
        return run.to_node()

    def _list_runs(self, prefix, filters):
        nodes = [run.to_node() for path, run in self.runs.items() if path.startswith(prefix)]
        if not nodes:
            return None
        nodes = [node for node in nodes if re.search(filters["name"]["$regex"], node["name"])]
        return {"internalId": "1", "runCount": len(nodes), "runs": _create_page(nodes)}


def _create_page(nodes):
    edges = [{"node": node, "cursor": "1"} for node in nodes]
    return {"edges": edges, "pageInfo": {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}}


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        with self.server.lock:
            status, response = self._handle_request(unquote(self.path), body)
        content = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_PUT(self):
        self.do_POST()

    def log_message(self, *_):
        pass

    def _handle_request(self, path, body):
        server = self.server
        server.request_count += 1
        if server.failing_path is not None and server.failing_path in path:
            return server.failure_status, {}
        if path == "/graphql":
            request = json.loads(body)
            try:
                return 200, {"data": server.execute_query(request["query"], request.get("variables") or {})}
            except _DeletedRunError as error:
                return 409, {"errors": [{"message": str(error)}]}
        if path == "/manifest":
            return 200, {}
        if match := re.fullmatch(r"/artifact/([0-9]+)/(.+)", path):
            server.artifacts[int(match[1])].files[match[2]] = body
            return 200, {}
        if not (match := re.fullmatch(r"/(files|upload)/([^/]+/[^/]+/[^/]+)/(.+)", path)):
            return 404, {}
        endpoint, run_path, file_name = match.groups()
        server.write_count += 1
        if endpoint == "upload":
            server.runs[run_path].files[file_name] = body
        else:
            server.append_file_stream(run_path, json.loads(body))
        return 200, {"exitcode": None, "limits": {}}
