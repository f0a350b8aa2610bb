"""Objects in an S3-compatible bucket."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from evalrail.errors import StoreError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CONFIG = Config(
    # Many S3-compatible servers refuse the checksums that boto3 sends by default.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    max_pool_connections=32,
    connect_timeout=5,
    retries={"mode": "standard"},
)

_MENDS = {
    "NoSuchBucket": "Create the bucket, or correct its name.",
    "AccessDenied": "The credentials need to list, get, put and delete under this prefix.",
}
_MEND = "Check AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."


@cache
def _client_for(_settings: frozenset[tuple[str, str]]) -> "S3Client":
    """Making a client is slow, and the service opens its store for every request."""
    return boto3.Session().client("s3", config=_CONFIG)


class Bucket:
    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        self.bucket, _, folder = self.location.removeprefix("s3://").partition("/")
        self.root = f"{folder}/" if folder else ""

    @cached_property
    def _client(self) -> "S3Client":
        try:
            return _client_for(frozenset(v for v in os.environ.items() if v[0].startswith("AWS_")))
        except ValueError as error:
            raise StoreError(f"{self.location}: {error}. {_MEND}") from None

    def get(self, key: str) -> bytes | None:
        with self._explained("read"):
            try:
                found = self._client.get_object(Bucket=self.bucket, Key=self.root + key)
            except self._client.exceptions.NoSuchKey:
                return None
            return found["Body"].read()

    def put(self, key: str, data: bytes) -> None:
        with self._explained("written"):
            self._client.put_object(Bucket=self.bucket, Key=self.root + key, Body=data)

    def list(self, prefix: str, page: int = 1000) -> Iterator[str]:
        with self._explained("read"):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=self.root + prefix, PaginationConfig={"PageSize": page}
            )
            for listed in pages:
                for found in listed.get("Contents", []):
                    yield found["Key"].removeprefix(self.root)

    def delete(self, keys: Sequence[str]) -> None:
        # One at a time, because the batch call needs a checksum that servers disagree about.
        with self._explained("written"):
            for key in keys:
                self._client.delete_object(Bucket=self.bucket, Key=self.root + key)

    def clear(self, folder: str) -> None:
        self.delete(tuple(self.list(folder)))

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            code = getattr(error, "response", None) or {}
            mend = _MENDS.get(code.get("Error", {}).get("Code", ""), _MEND)
            cause = str(error).rstrip(".")
            raise StoreError(f"{self.location} cannot be {verb}: {cause}. {mend}") from None
