"""A small blocking client for tests, independent of the product's own."""

import base64
import json
import ssl
import threading

import urllib3
import yaml

CHECKS = "/apis/trainready.io/v1alpha1/traininghealthchecks"
HISTORIES = "/apis/trainready.io/v1alpha1/machinehistories"
REPORTS = "/apis/trainready.io/v1alpha1/nodehealthreports"
NODES = "/api/v1/nodes"
OUR_PODS = "/api/v1/namespaces/trainready-system/pods"
TEST_PODS = f"{OUR_PODS}?labelSelector=!trainready.io/watcher,!trainready.io/turn"
WATCHER_PODS = f"{OUR_PODS}?labelSelector=trainready.io/watcher"
MPI_JOBS = "/apis/kubeflow.org/v2beta1/namespaces/trainready-system/mpijobs"


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status, self.message = status, message


class Api:
    def __init__(self, kubeconfig):
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self.server = cluster["server"]
        self.tls = ssl.create_default_context(
            cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
        )
        self.headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}
        self.pool = urllib3.PoolManager(ssl_context=self.tls, retries=False, timeout=60, maxsize=8)
        self.recordings = []

    def request(self, method, path, body=None, content_type="application/json"):
        headers = self.headers | {"Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        response = self.pool.request(method, self.server + path, body=data, headers=headers)
        if response.status >= 400:
            text = response.data.decode()
            raise Refused(response.status, json.loads(text).get("message") if text.startswith("{") else text)
        return json.loads(response.data)

    def get(self, path):
        """The object, or None if there is none."""
        try:
            return self.request("GET", path)
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise

    def is_up(self):
        try:
            return self.pool.request("GET", f"{self.server}/readyz", headers=self.headers).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def items(self, path):
        return (self.get(path) or {}).get("items", [])

    def create(self, path, body):
        return self.request("POST", path, body)

    def patch(self, path, body):
        return self.request("PATCH", path, body, "application/merge-patch+json")

    def delete(self, path):
        try:
            self.request("DELETE", path)
        except Refused as refusal:
            if refusal.status != 404:
                raise

    def record(self, path):
        self.recordings.append(Recording(self, path))
        return self.recordings[-1]


class Recording:
    """Every change to a collection from now on. The server keeps too little history to ask afterwards."""

    def __init__(self, api, path):
        path += "&" if "?" in path else "?"
        self._api, self._path, self._events, self._error = api, path, [], None
        self._version = api.get(f"{path}limit=1")["metadata"]["resourceVersion"]
        self.stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def _follow(self):
        api, last = self._api, False
        while not (last or self._error):
            last = self.stop.is_set()
            query = f"watch=1&timeoutSeconds=1&allowWatchBookmarks=true&resourceVersion={self._version}"
            try:
                response = api.pool.request("GET", api.server + self._path + query, headers=api.headers)
            except urllib3.exceptions.HTTPError as error:
                self._error = error
                return
            for event in map(json.loads, response.data.splitlines()):
                if event.get("type", "ERROR") == "ERROR":
                    self._error = event
                    return
                self._version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._events.append((event["type"], event["object"]))

    def events(self):
        """Ends the recording, and gives it as (type, object)."""
        self.stop.set()
        self._thread.join()
        assert self._error is None, self._error
        return self._events
