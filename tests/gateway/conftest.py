"""A real gateway, and clients that speak to it as any language would."""

import pytest
import requests

from tests.support import free_port


class Client:
    def __init__(self, url, token):
        self.url, self.token = url, token
        self.env = {"TASKQUEUES_GATEWAY_URL": url, "TASKQUEUES_TOKEN": token}
        # A remote process must get by without these.
        self.env |= {"TASKQUEUES_DATABASE_URL": "", "TASKQUEUES_BROKER_URL": ""}

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
            return session.request(
                method, self.url + path, headers=headers, **{"timeout": 90} | options
            )

    def get(self, path, status=200, **query):
        return self._checked(self.request("GET", f"/v1/{path}", params=query), status)

    def post(self, path, status=200, /, **body):
        return self._checked(self.request("POST", f"/v1/{path}", json=body), status)

    def submit(self, task=None, /, *args, **call):
        task = {"task": getattr(task, "name", task), "args": args} if task else {}
        return self.post("jobs", 201, **task, **call)["id"]

    def claim(self, *tasks, bot="b", wait=50, **more):
        tasks = [getattr(task, "name", task) for task in tasks]
        return self.post("claims", bot=bot, tasks=tasks, wait=wait, **more)["attempts"]

    def on(self, attempt, route, status=200, /, **body):
        return self.post(f"attempts/{attempt['attempt']}/{route}", status, **body)

    @staticmethod
    def _checked(response, status):
        assert response.status_code == status, response.text
        return response.json()


class Gateway:
    def __init__(self, cluster, cli):
        self.cluster, self.cli, self.port = cluster, cli, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        """Start it and a relay."""
        self.cluster.relay()
        self.process = self.cluster.gateway(self.port)
        self.cluster.wait_ready()
        return self

    def client(self, name, *flags):
        return Client(self.url, self.cli("tokens", "create", name, *flags).strip())


@pytest.fixture
def unstarted(cluster, cli):
    return Gateway(cluster, cli)


@pytest.fixture
def gateway(unstarted):
    return unstarted.start()
