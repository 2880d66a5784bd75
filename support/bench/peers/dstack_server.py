"""Serves dstack with its price catalogue and Lambda's address replaced by local ones.

Arguments: the simulated Lambda's URL, its one instance type, and its region.
"""

import os
import sys
import time
from typing import Any

import gpuhunt
import uvicorn
from gpuhunt._internal.catalog import ProviderCatalog


def main(lambda_url: str, instance_type: str, region: str) -> None:
    offer = gpuhunt.CatalogItem(
        provider="lambdalabs",
        instance_name=instance_type,
        location=region,
        price=1.0,
        cpu=30,
        memory=200.0,
        gpu_vendor=gpuhunt.AcceleratorVendor.NVIDIA,
        gpu_count=1,
        gpu_name="A10",
        gpu_memory=24.0,
        spot=False,
        disk_size=1400.0,
    )
    catalog = gpuhunt.Catalog(auto_reload=False)
    catalog.catalog = {"lambdalabs": ProviderCatalog(version="1", items=[offer])}
    catalog.loaded_at = time.monotonic()
    catalog.load = lambda: None
    gpuhunt.default_catalog = lambda: catalog

    # Imported only now, since the server must find the catalogue replaced.
    from dstack._internal.core.backends.lambdalabs import api_client

    api_client.API_URL = f"{lambda_url}/api/v1"
    make_request = api_client.LambdaAPIClient._make_request

    # The simulated Lambda refuses the fields that Stado's adapter must not send.
    def make_plain_request(client: object, method: str, path: str, data: Any = None) -> Any:
        for field in ["quantity", "file_system_names"] if data else []:
            data.pop(field, None)
        return make_request(client, method, path, data)

    api_client.LambdaAPIClient._make_request = make_plain_request
    from dstack._internal.server.main import app

    uvicorn.run(app, host="127.0.0.1", port=int(os.environ["DSTACK_SERVER_PORT"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
