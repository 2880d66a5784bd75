"""Prints botocore's Authorization header for each request on standard input, a JSON line each."""

import json
import sys
from datetime import datetime, timezone
from unittest.mock import patch

from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.credentials import Credentials  # type: ignore[import-untyped]

for line in sys.stdin:
    call = json.loads(line)
    request = AWSRequest("POST", call["url"], call["headers"], call["body"].encode())
    moment = datetime.strptime(call["date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=timezone.utc)
    with patch("botocore.auth.get_current_datetime", return_value=moment):
        SigV4Auth(Credentials(*call["keys"]), call["service"], call["region"]).add_auth(request)
    print(request.headers["Authorization"])
