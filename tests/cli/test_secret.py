# SPDX-License-Identifier: GPL-2.0-or-later
"""-object secret and object-add: what they refuse, and that they show no secret."""

import pytest

from lib.blk_export import BlkServer
from lib.process import capped, refused

IV = "A" * 22 + "=="
KEYS = ["--object", "secret,id=short,data=x", "--object", "secret,id=master,data=" + "k" * 32]


@pytest.mark.parametrize("argument, words", [
    ("secret,id=s", "either"),
    ("secret,id=s,data=hunter2,file=/absent", "either"),
    ("secret,id=s,file=/absent", "No such file"),
    ("secret,id=s,file=/dev/zero", "too large"),
    ("secret,id=s,data=hunter2,format=base64", "not valid base64"),
    ("secret,id=s,data=hunter2!,format=base64", "not valid base64"),
    ("secret,id=s,data=a,hunter2", "',,'"),
    ("secret,id=s,data=a,hunter2!", "',,'"),
    ("secret,id=s,data=hunter2,keyid=master", "both 'keyid' and 'iv'"),
    (f"secret,id=s,data=hunter2,iv={IV}", "both 'keyid' and 'iv'"),
    (f"secret,id=s,data=hunter2,keyid=absent,iv={IV}", "no secret 'absent'"),
    (f"secret,id=s,data=hunter2,keyid=s,iv={IV}", "no secret 's'"),
    (f"secret,id=s,data=hunter2,keyid=short,iv={IV}", "has to have 32"),
    ("secret,id=s,data=hunter2,keyid=master,iv=AAAA", "'iv' has to be 16 bytes"),
    (f"secret,id=s,data=hunter2,keyid=master,iv={IV}", "whole blocks"),
    (f"secret,id=s,data=,keyid=master,iv={IV}", "whole blocks"),
    (f"secret,id=s,data=hunter2hunter2!!,keyid=master,iv={IV}", "not encrypted with 'master'"),
    ('{"qom-type":"secret","id":"s","data":["hunter2"]}', "string"),
])
def test_a_bad_secret_is_refused_and_not_shown(argument, words):
    stderr = refused(*KEYS, "--object", argument, "--blockdev", "null-co,node-name=d", **capped())
    assert words in stderr and "hunter2" not in stderr


def test_secrets_come_and_go(tmp_path):
    secret = {"qom-type": "secret", "id": "s", "data": "hunter2"}
    with BlkServer(tmp_path, "null-co", "--object", "secret,id=s,data=x") as server:
        assert "already" in str(server.qmp.error("object-add", secret))
        server.qmp("object-del", id="s")
        assert "no object" in str(server.qmp.error("object-del", id="s"))
        server.qmp("object-add", secret)
        assert "-object" in str(server.qmp.error("object-add", {"qom-type": "iothread", "id": "t"}))
