import pytest
import torch
from endpoint import serving
from hypothesis import settings
from project import Project
from threadpoolctl import threadpool_limits
from tiny import CORPUS, FAMILIES, make_model, pin

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
threadpool_limits(1)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    return {family: make_model(family, tmp_path_factory.mktemp(family)) for family in FAMILIES}


@pytest.fixture(params=list(FAMILIES))
def folder(request, folders):
    return folders[request.param]


@pytest.fixture
def base(folder, tmp_path):
    return pin(folder, tmp_path / "base.json")


@pytest.fixture
def llama(folders, tmp_path):
    return pin(folders["llama"], tmp_path / "base.json")


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus.json").write_text(CORPUS.model_dump_json())
    return tmp_path / "corpus.json"


@pytest.fixture
def endpoint():
    with serving() as server:
        yield server


@pytest.fixture
def fresh(tmp_path, folders, endpoint):
    return Project.create(tmp_path, folders["neox"], endpoint.url)


@pytest.fixture(scope="session")
def finished(tmp_path_factory, folders):
    with serving() as server:
        project = Project.create(tmp_path_factory.mktemp("finished"), folders["neox"], server.url)
        project.output = project.run("--cores", "2")
        project.endpoint = server
        yield project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path)
