import pytest

import gymwire


@pytest.fixture(scope="package")
def server(_own_environment):
    """Embedded, so that it takes the classes that tests define. One worker makes all pools neighbours."""
    with gymwire.serve(workers=1, allow_files=["*"]) as embedded:
        yield embedded
