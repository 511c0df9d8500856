"""AWS credentials as people have them. Every service here is a mock on loopback."""

import datetime
import json
import urllib.parse
from pathlib import Path

import pytest

import echod
from harness import CROP_AND_FLIP, Daemon, digests, wait_until
from object_stores import isolated, refuse, serve_s3, signer_of  # noqa: F401
from servers import scripted

SETTINGS = {"batch_size": 8, "epoch_steps": 20, "shuffle_buffer": 8, "augment": CROP_AND_FLIP}


class Cloud:
    """S3, STS and the metadata services. Only the latest keys that it has issued hold."""

    def __init__(self):
        self.secrets, self.issued, self.signers, self.seconds = {"own": "SECRET"}, 0, set(), 3600

    def issue(self):
        self.issued += 1
        self.secrets[f"issued{self.issued}"] = f"SECRET{self.issued}"
        end = datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=-7)))
        return {
            "AccessKeyId": f"issued{self.issued}",
            "SecretAccessKey": f"SECRET{self.issued}",
            "SessionToken": "SECRET+token/=",
            "Expiration": (end + datetime.timedelta(seconds=self.seconds)).isoformat(),
        }

    def assume_role(self, request):
        form = dict(urllib.parse.parse_qsl(request.body.decode()))
        proven = form.get("WebIdentityToken") == "SECRET.jwt"
        proven = proven or signer_of(request, self.secrets, "us-east-1", "sts") == "own"
        if not proven or form["RoleArn"] != "arn:role/a":
            return refuse(request, 403, "AccessDenied")
        keys = "".join(f"<{name}>{value}</{name}>" for name, value in self.issue().items())
        return request.say(200, f"<Response><Credentials>{keys}</Credentials></Response>")

    def __call__(self, request):
        path, headers = request.path, request.headers
        if request.command == "POST":
            self.assume_role(request)
        elif (request.command, path) == ("PUT", "/latest/api/token"):
            request.say(200, "SECRET-session")
        elif path.startswith(("/latest", "/container", "/process")):
            proof = headers["X-aws-ec2-metadata-token"] or headers["Authorization"]
            if proof != "SECRET-session":
                request.say(401, "")
            else:
                request.say(200, "role" if path.endswith("/") else json.dumps(self.issue()))
        elif not (signer := signer_of(request, self.secrets, "us-east-1")):
            refuse(request, 403, "InvalidAccessKeyId" if headers["Authorization"] else "Denied")
        elif signer.startswith("issued") and signer != f"issued{self.issued}":
            refuse(request, 400, "ExpiredToken")
        else:
            self.signers.add(signer)
            serve_s3(request)


@pytest.fixture
def cloud(small, tmp_path, monkeypatch):
    root, cloud = Path(small).parent, Cloud()
    with scripted(root.parent, cloud) as server:
        cloud.url, cloud.source, cloud.server = server.url, f"s3://{root.name}/*.tar", server
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
        (tmp_path / "jwt").write_text("SECRET.jwt\n")
        (tmp_path / ".aws").mkdir()
        (tmp_path / ".aws/credentials").write_bytes(
            b"# mine\r\n[keys]\r\nAWS_ACCESS_KEY_ID=own\r\naws_secret_access_key = SECRET \r\n"
        )
        (tmp_path / ".aws/config").write_text(
            "[profile process]\n"
            "credential_process = curl -s -H 'Authorization: SECRET-session' "
            f"{server.url}/process\n"
            "[profile role]\nrole_arn = arn:role/a\nsource_profile = keys\n"
            "[profile broken]\ncredential_process = echo SECRET >&2; echo SECRET; exit 3\n"
            "[profile circle]\nrole_arn = arn:role/a\nsource_profile = circle\n"
            "[profile sso]\nsso_session = work\n"
        )
        yield cloud


@pytest.fixture(scope="module")
def wanted(small):
    with Daemon() as daemon:
        return digests(daemon.loader(source=small, order="shards", **SETTINGS), 200)


WAYS = {
    "profile": {"AWS_PROFILE": "keys"},
    "process": {"AWS_PROFILE": "process"},
    "role": {"AWS_PROFILE": "role"},
    "web identity": {"AWS_ROLE_ARN": "arn:role/a", "AWS_WEB_IDENTITY_TOKEN_FILE": "~/jwt"},
    "instance": {"ECHOD_AWS_METADATA": "1"},
    "container": {
        "ECHOD_AWS_METADATA": "1",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": "{url}/container",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN": "SECRET-session",
    },
}


@pytest.mark.parametrize("way", WAYS)
def test_keys_are_found_renewed_and_never_shown(cloud, wanted, way, monkeypatch, tmp_path):
    with Daemon("--state-dir", tmp_path / "state") as daemon:
        for name, value in WAYS[way].items():
            monkeypatch.setenv(name, value.format(url=cloud.url))
        loader = daemon.loader("s", source=cloud.source, **SETTINGS)
        batches = digests(loader, 10)
        cloud.issued += 1
        assert batches + digests(loader, 190) == wanted
        shown = [daemon.call("GET", "/v1/streams"), daemon.stats("s"), loader.state_dict()]
        saved = (tmp_path / "state/streams.json").read_text()
        assert "SECRET" not in json.dumps(shown) + daemon.log + saved
    assert len(cloud.signers) == (1 if way == "profile" else 2)


def test_keys_are_renewed_before_a_server_refuses_them(cloud, monkeypatch):
    cloud.seconds = 2
    monkeypatch.setenv("AWS_PROFILE", "process")
    with Daemon() as daemon:
        loader = daemon.loader(source=cloud.source, **SETTINGS)
        wait_until(lambda: next(loader) and cloud.issued > 1)


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("typo", 'profile "typo" is in neither'),
        ("broken", "credential_process: it ended with status 3"),
        ("circle", "leads in a circle"),
        ("sso", "export-credentials --profile sso"),
        ("", "was not signed.*ECHOD_AWS_METADATA=1"),
    ],
)
def test_missing_keys_are_explained(cloud, monkeypatch, profile, message):
    monkeypatch.setenv("AWS_PROFILE", profile)
    with Daemon() as daemon, pytest.raises(echod.Error, match=message) as failure:
        daemon.loader(source=cloud.source, **SETTINGS)
    assert "SECRET" not in str(failure.value)
    assert not any(name == "token" for name, _ in cloud.server.requests)


def test_a_job_has_its_own_keys_also_after_a_restart(cloud, wanted, monkeypatch, tmp_path):
    wrong = {"AWS_ACCESS_KEY_ID": "another", "AWS_SECRET_ACCESS_KEY": "x"}
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "own")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "SECRET")
    first = Daemon(env=wrong, folder=tmp_path / "run")
    loader = first.loader(source=cloud.source, **SETTINGS)
    batches = digests(loader, 10)
    first.kill()
    with Daemon(env=wrong, folder=tmp_path / "run"):
        assert batches + digests(loader, 50) == wanted[:60]


def test_a_script_does_not_get_the_keys_of_the_one_that_started_the_daemon(cloud):
    env = {"AWS_PROFILE": "keys", "ECHOD_JOB_CREDENTIALS_ONLY": "1"}
    with Daemon(env=env) as daemon, pytest.raises(echod.Error, match="was not signed"):
        daemon.loader(source=cloud.source, **SETTINGS)


def test_another_user_cannot_have_the_daemon_run_or_read_anything(cloud, tmp_path):
    (tmp_path / "config").write_text(
        json.dumps({"allow": [cloud.source[:-6]], "listen": "127.0.0.1:0"})
    )
    with Daemon("--config", tmp_path / "config") as daemon:
        flags = ["-X", "PUT", "-H", f"Authorization: Bearer {daemon.token}"]
        statuses = [
            daemon.curl(
                "/v1/streams/s",
                *flags,
                body={"source": cloud.source, "credentials": credentials, **SETTINGS},
                tcp=True,
            )[0]
            for credentials in (
                {"AWS_PROFILE": "process", "ECHOD_AWS_METADATA": "1"},
                {"AWS_ACCESS_KEY_ID": "own", "AWS_SECRET_ACCESS_KEY": "SECRET"},
            )
        ]
    assert statuses[0] >= 400
    assert (statuses[1], cloud.issued) == (201, 0)
