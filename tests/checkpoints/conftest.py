from tests.files.conftest import _in_an_empty_folder, _in_the_default_mode  # noqa: F401
