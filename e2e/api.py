"""A small blocking client for tests, independent of the product's own."""

import base64
import json
import ssl

import urllib3
import yaml

CHECKS = "/apis/trainready.io/v1alpha1/traininghealthchecks"
REPORTS = "/apis/trainready.io/v1alpha1/nodehealthreports"
NODES = "/api/v1/nodes"
OUR_PODS = "/api/v1/namespaces/trainready-system/pods"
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
        self.pool = urllib3.PoolManager(ssl_context=self.tls, retries=False, timeout=60)

    def request(self, method, path, body=None, content_type="application/json"):
        headers = self.headers | {"Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        response = self.pool.request(method, self.server + path, body=data, headers=headers)
        if response.status >= 400:
            text = response.data.decode()
            raise Refused(response.status, json.loads(text).get("message") if text.startswith("{") else text)
        return json.loads(response.data)

    def get(self, path):
        """None if there is no such object."""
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

    def history(self, path, version):
        """Every change to a collection since `version`, as (type, object). Nothing in between is missed."""
        query = f"?watch=1&timeoutSeconds=1&resourceVersion={version}"
        response = self.pool.request("GET", self.server + path + query, headers=self.headers)
        events = [json.loads(line) for line in response.data.splitlines()]
        assert all(event["type"] != "ERROR" for event in events), events[-1]
        return [(event["type"], event["object"]) for event in events]

    def version(self, path):
        return self.get(f"{path}?limit=1")["metadata"]["resourceVersion"]
