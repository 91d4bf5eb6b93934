import json
from concurrent.futures import ThreadPoolExecutor

from testbed.processes import Service
from tests.support import post, shop_request


def test_overload_is_shed(shared_store):
    body = json.dumps(shop_request(items=list(range(60)) * 50, inline=True))
    with Service(shared_store, "--max-queue-ms", 1) as service, ThreadPoolExecutor(16) as pool:
        statuses = set(pool.map(lambda _: service.client.post("/score", content=body).status_code, range(96)))
        assert statuses == {200, 503}
        assert post(service).status_code == 200
