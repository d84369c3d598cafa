"""The schemas that zod and Pydantic write are accepted, and judge data as those libraries do."""

import json
import subprocess
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID, uuid4

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, ValidationError
from pydantic.json_schema import GenerateJsonSchema

LONG_ID = 123456789012345678901234567890


def is_accepted(api, data):
    status = api.post("/api/events", json={"type": "t", "data": data}).status_code
    assert status in (202, 422)
    return status == 202


def test_a_schema_from_zod_judges_as_zod_does(serve):
    api = serve()
    written = subprocess.run(["node", Path(__file__).parent / "zod-schemas.js"], stdout=subprocess.PIPE, check=True)

    for case in json.loads(written.stdout):
        api.describe("t", schema=case["schema"])
        assert [[data, is_accepted(api, data)] for data, _ in case["samples"]] == case["samples"], case["name"]


class Order(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")

    id: UUID
    ledger: Literal[LONG_ID]
    total: Annotated[Decimal, Field(max_digits=6, decimal_places=2)]
    code: Annotated[str, Field(pattern=r"^(?!test)(?P<word>\w+)\Z")]
    labels: dict[Annotated[str, Field(pattern="^(?!x-)")], int]
    placed: datetime
    due: date
    valid_for: timedelta
    link: HttpUrl
    parts: list["Order"] = []


class WithDecimalPatterns(GenerateJsonSchema):
    def get_decimal_pattern(self, schema):
        return self.build_decimal_pattern(schema)


def is_valid_order(data):
    try:
        Order.model_validate(data)
    except ValidationError:
        return False
    return True


def test_a_schema_from_pydantic_judges_as_pydantic_does(serve):
    api = serve()
    times = {"placed": datetime.now(UTC), "due": date.today(), "valid_for": timedelta(days=30)}
    texts = {"code": "abc", "labels": {"a": 1}, "link": "https://shop.example/7"}
    order = Order(id=uuid4(), ledger=LONG_ID, total=Decimal("19.90"), **times, **texts).model_dump(mode="json")
    faults = [{"ledger": LONG_ID + 1}, {"total": "1.999"}, {"code": "test1"}, {"labels": {"a": "b"}}, {"parts": [{}]}]
    samples = [order, order | {"parts": [order]}, *(order | fault for fault in faults)]

    for mode in ["validation", "serialization"]:
        api.describe("t", schema=Order.model_json_schema(mode=mode, schema_generator=WithDecimalPatterns))
        assert [is_accepted(api, data) for data in samples] == [is_valid_order(data) for data in samples]
