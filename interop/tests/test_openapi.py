from openapi_spec_validator import OpenAPIV31SpecValidator


def test_the_document_is_valid_openapi(serve):
    document = serve().get("/openapi.json").json()
    assert [error.message for error in OpenAPIV31SpecValidator(document).iter_errors()] == []
