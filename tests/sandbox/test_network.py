"""A command has a loopback of its own, and of the network only `allow_hosts`."""

import pytest

import acp_broker
from acp_broker import Broker
from tests.sandbox.machine import CANARY, fetching, web_server
from tests.support import until_status


def test_the_hosts_ports_are_shut_and_a_server_lasts_from_one_command_to_the_next(machine):
    with web_server() as server:
        url = f"http://localhost:{server.server_port}/README.md"
        serving = f"python3 -um http.server -b 127.0.0.1 {server.server_port} >/tmp/log 2>&1 & echo $! > /tmp/pid"
        ready = "until grep -q Serving /tmp/log; do sleep 0.01; done"
        run, before, _, after, ended = machine.run(
            fetching(url), f"{serving}\n{ready}", fetching(url), "kill $(cat /tmp/pid) && echo ended"
        )
    assert ("refused" in before, after, ended, server.seen, run.denied) == (True, "# Sample", "ended", [], [])


@pytest.mark.parametrize("pattern", ["localhost:{}", "127.0.0.1:{}", "*"])
def test_a_local_port(machine, pattern):
    with web_server() as server, web_server() as other:
        commands = (fetching(f"http://localhost:{each.server_port}/") for each in (server, other))
        _, *outputs = machine.run(*commands, allow_hosts=[pattern.format(server.server_port)])
    assert [output == CANARY for output in outputs] == [True, pattern == "*"]


def test_a_refused_host_is_denied_with_what_allows_it(machine):
    with web_server("127.0.0.2") as server:
        host = f"127.0.0.2:{server.server_port}"
        run, output = machine.run(fetching(f"http://{host}/a?b"))
        (denial,) = run.denied
        assert (run.status, denial.kind, denial.allow_hosts, server.seen) == ("completed", "fetch", [host], [])
        assert f"allow_hosts ['{host}']" in output
        run, output = machine.run(fetching(f"http://{host}/a?b"), allow_hosts=denial.allow_hosts)
    assert (output, run.denied, server.seen) == (CANARY, [], [("GET", "/a?b", host, None)])


def test_names_go_through_the_users_own_proxy(machine):
    with web_server() as proxy:
        for name in ("http_proxy", "https_proxy"):
            machine.setenv(name, f"http://me:password@127.0.0.1:{proxy.server_port}")
        urls = [
            "http://docs.a.test/x",
            "https://b.test/",
            "http://a.test/",
            "http://docs.a.test.c.test/",
            "http://b.test/",
        ]
        run, *outputs, env = machine.run(*map(fetching, urls), "env", allow_hosts=["*.a.test", "B.test:443"])
    login = "Basic bWU6cGFzc3dvcmQ="
    assert proxy.seen == [("GET", urls[0], "docs.a.test", login), ("CONNECT", "b.test:443", "b.test:443", login)]
    assert [denial.title for denial in run.denied] == ["a.test", "docs.a.test.c.test", "b.test"]
    assert (outputs[0], "password" in env) == (CANARY, False)


@pytest.mark.anyio
@pytest.mark.parametrize(("reply", "questions", "reached"), [("allow", 2, 3), ("allow_for_run", 1, 3), ("deny", 2, 0)])
async def test_a_host_can_be_asked_about(machine, reply, questions, reached):
    with web_server("127.0.0.2") as server:
        command = fetching(f"http://127.0.0.2:{server.server_port}/")
        agent = machine.agent(f"{command}; {command}", command)
        async with Broker(keep_warm=False) as broker:
            handle = await broker.spawn("Go", agent=agent, ask=True)
            asked = []
            while not (run := await until_status(handle, lambda run: run.question or run.is_final)).is_final:
                asked.append(run.question.text)
                await broker.answer(run.id, reply)
    assert (len(asked), len(server.seen), "127.0.0.2" in asked[0]) == (questions, reached, True)


@pytest.mark.parametrize("pattern", ["https://a.test/x", "localhost", "a.*.test", "a.test:99999", "a b"])
def test_a_wrong_pattern_is_refused(lab, pattern):
    with pytest.raises(acp_broker.InvalidInput, match=r"allow_hosts: .*localhost:5432"):
        lab.delegate({"say": "Hi"}, allow_hosts=[pattern])
