import pytest

from evalrail.errors import InputError, StoreError
from evalrail.store import Store
from evalrail.store.codec import side_by_side


def test_a_listing_goes_on_past_a_thousand_keys_in_order(opened):
    keys = [f"many/{number:04}" for number in range(1005)]
    side_by_side(lambda key: opened.objects.put(key, b""), keys)

    assert list(opened.objects.list("many/")) == keys


def test_a_prefix_may_end_inside_a_name_and_sorts_as_s3_does(opened):
    for key in ("a/b/c", "a/b-c", "a/b0", "a/c", "ab"):
        opened.objects.put(key, b"")

    assert list(opened.objects.list("a/b")) == ["a/b-c", "a/b/c", "a/b0"]
    assert list(opened.objects.list("nothing/")) == []


def test_an_empty_object_differs_from_an_absent_one(opened):
    opened.objects.put("empty", b"")
    assert (opened.objects.get("empty"), opened.objects.get("absent")) == (b"", None)

    opened.objects.delete(["empty", "absent"])
    assert opened.objects.get("empty") is None


def test_clearing_a_folder_spares_one_whose_name_is_longer(opened):
    for key in ("runs/ab/x/y", "runs/ab/z", "runs/abc/z"):
        opened.objects.put(key, b"")

    opened.objects.clear("runs/ab/")
    opened.objects.clear("runs/ab/")

    assert list(opened.objects.list("runs/")) == ["runs/abc/z"]


def test_a_missing_bucket_is_not_taken_for_an_empty_store(s3_bucket):
    with pytest.raises(StoreError, match="Create the bucket"):
        list(Store(f"{s3_bucket}-absent").runs.ids())


def test_another_kind_of_address_is_refused():
    with pytest.raises(InputError, match="a folder or s3://"):
        Store("gs://bucket")
