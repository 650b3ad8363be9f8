import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

from gymwire.v1 import errors_pb2, service_pb2
from gymwire.wire.status import STATUS_CODES
from tests.support.servers import ROOT

PROTOS = ROOT / "protos"
BASELINE = Path(__file__).with_name("baseline.binpb")


def buf(*arguments):
    return subprocess.run(
        [Path(sys.executable).with_name("buf"), *arguments], capture_output=True, check=False
    )


@pytest.mark.parametrize(
    "command",
    [["lint"], ["format", "--diff", "--exit-code"], ["breaking", "--against", BASELINE]],
    ids=lambda command: command[0],
)
def test_buf_has_no_complaint(command):
    result = buf(*command, PROTOS)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def test_the_baseline_catches_a_renumbered_field(tmp_path):
    changed = shutil.copytree(PROTOS, tmp_path / "protos") / "gymwire/v1/values.proto"
    changed.write_text(changed.read_text().replace("double numbers = 5;", "double numbers = 99;"))
    result = buf("breaking", "--against", BASELINE, tmp_path / "protos")
    assert result.returncode != 0
    assert b'"numbers"' in result.stdout


def test_the_python_stubs_match_the_protos():
    def forget_json_names(messages):
        for message in messages:
            forget_json_names(message.nested_type)
            for field in message.field:
                field.ClearField("json_name")

    image = buf("build", PROTOS, "--exclude-source-info", "--as-file-descriptor-set", "-o", "-").stdout
    files = descriptor_pb2.FileDescriptorSet.FromString(image).file
    assert len(files) == len(list(PROTOS.glob("gymwire/v1/*.proto")))
    for file in files:
        stub = service_pb2.DESCRIPTOR.pool.FindFileByName(file.name).serialized_pb
        stub = descriptor_pb2.FileDescriptorProto.FromString(stub)
        forget_json_names([*file.message_type, *stub.message_type])
        assert stub == file, f"the stubs of {file.name} are stale: run `make protos`"


def test_the_stream_carries_every_unary_call_under_one_name_and_number():
    requests = service_pb2.StreamRequest.DESCRIPTOR.oneofs_by_name["request"].fields
    responses = service_pb2.StreamResponse.DESCRIPTOR.oneofs_by_name["response"].fields
    carried = {}
    for request, response in zip(requests, responses, strict=True):
        assert (request.name, request.number) == (response.name, response.number)
        carried[request.message_type] = response.message_type
    methods = service_pb2.DESCRIPTOR.services_by_name["GymwireService"].methods
    assert carried == {method.input_type: method.output_type for method in methods if method.name != "Stream"}


@pytest.mark.parametrize("reason", errors_pb2.Reason.keys())
def test_the_proto_and_the_manual_give_each_reason_its_status_code(reason):
    code = STATUS_CODES[errors_pb2.Reason.Value(reason)]
    assert f"| `{reason}` | `{code}` |" in (ROOT / "docs/protocol.md").read_text()
    before = (PROTOS / "gymwire/v1/errors.proto").read_text().partition(f"\n  {reason} =")[0]
    assert f"// {code}. " in before.rpartition(";\n")[2]
