"""`anabranch channels`."""

import re
from typing import Annotated, Any

import typer

from ...schemas.errors import ConflictError, InvalidError
from .remote import AsJson, api, given, print_table, printable
from .remote import group as command_group

commands = command_group("Channels, and existing topics to track.")

_COLUMNS = ["name", "department", "topic", "window_seconds", "format", "key_format", "adopt", "shared", "latest_wins"]
_FORMATS = "`json`, `text`, `bytes` or `registry`"

Department = Annotated[str | None, typer.Option(help="Whose it is.")]
WindowSeconds = Annotated[float | None, typer.Option(help="How long each window of an existing topic lasts.")]
Format = Annotated[str | None, typer.Option("--format", help=f"How payloads are written: {_FORMATS}.")]
KeyFormat = Annotated[str | None, typer.Option(help=f"How keys are written: {_FORMATS}.")]


@commands.command("list")
async def list_channels(as_json: AsJson = False) -> None:
    """List the channels."""
    print_table(await api().channels(), _COLUMNS, as_json=as_json)


@commands.command()
async def show(name: str, as_json: AsJson = False) -> None:
    """Show a channel's settings."""
    print_table([await api().channel(name)], _COLUMNS, as_json=as_json)


@commands.command("set")
async def set_channel(
    name: str,
    topic: Annotated[str | None, typer.Option(help="An existing topic to read, or '' for one of our own.")] = None,
    window_seconds: WindowSeconds = None,
    payload_format: Format = None,
    key_format: KeyFormat = None,
    department: Department = None,
    adopt: Annotated[bool | None, typer.Option(help="Make a tree of each plain record.")] = None,
    shared: Annotated[bool | None, typer.Option(help="Let other departments' apps use it.")] = None,
    latest_wins: Annotated[bool | None, typer.Option(help="Let a later message clear its key's failure.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a channel, or change some of its settings."""
    spec = given(window_seconds=window_seconds, format=payload_format, key_format=key_format, department=department)
    spec |= given(adopt=adopt, shared=shared, latest_wins=latest_wins)
    if topic is not None:
        spec["topic"] = topic or None
    print_table([await api().put_channel(name, **spec)], _COLUMNS, as_json=as_json)


@commands.command()
async def remove(
    name: str,
    with_receivers: Annotated[bool, typer.Option("--with-receivers", help="Retire its receivers first.")] = False,
) -> None:
    """Forget a channel. Its topic and its jobs stay."""
    for receiver in await api().receivers() if with_receivers else ():
        if receiver.channel == name:
            await api().retire_receiver(receiver.name)
    await api().remove_channel(name)


@commands.command()
async def groups(topic: str, as_json: AsJson = False) -> None:
    """List the consumer groups that read a topic."""
    print_table((await api().topic(topic)).groups, ["group", "members", "lag"], as_json=as_json)


@commands.command()
async def track(
    topic: str,
    group: Annotated[
        list[str] | None, typer.Option(help="A group to observe; may be repeated. [default: all that read the topic]")
    ] = None,
    dead_letters: Annotated[
        list[str] | None,
        typer.Option(metavar="[GROUP=]TOPIC", help="Where a group, or every group, puts what fails; may be repeated."),
    ] = None,
    starts: Annotated[str | None, typer.Option(help="`earliest`, if that is the groups' auto.offset.reset.")] = None,
    channel: Annotated[str | None, typer.Option(help="The channel's name. [default: the topic's]")] = None,
    window_seconds: WindowSeconds = None,
    payload_format: Format = None,
    key_format: KeyFormat = None,
    department: Department = None,
    as_json: AsJson = False,
) -> None:
    """Track an existing topic, with an observed receiver for each group that reads it. Run it again for new groups."""
    from ...schemas.topics.dead_letters import usual_topics

    channel = channel or _as_name(topic)
    letters = {name: where for name, _, where in (each.rpartition("=") for each in dead_letters or ())}
    found = await api().topic(topic)
    wanted = list(dict.fromkeys(group or [each.group for each in found.groups]))
    if not wanted:
        raise InvalidError(f"no consumer group reads {topic!r}: name one that will with --group")
    if unknown := letters.keys() - {"", *wanted}:
        raise InvalidError(f"--dead-letters names {min(unknown)!r}, and the groups are {', '.join(wanted)}")
    if starts not in (None, "earliest", "latest"):
        raise InvalidError("--starts takes `earliest` or `latest`")
    for where in set(letters.values()):
        await api().topic(where)
    if any(each.name == channel and each.topic != topic for each in await api().channels()):
        # Whatever flows publish to that channel would go to this topic's consumers.
        raise ConflictError(
            f"there is a channel {channel!r} that does not read {topic!r}: choose another --channel, "
            f"or first run `anabranch channels set {channel} --topic {topic}`"
        )
    known = {each.name: each for each in await api().receivers()}
    observed = {each.group: each for each in known.values() if each.observed and each.channel == channel}
    names = {each: observed[each].name for each in wanted if each in observed}
    for each in (each for each in wanted if each not in observed):
        free = (name for name in map(_as_name, (each, f"{channel}.{each}")) if name not in {*known, *names.values()})
        if (name := next(free, None)) is None:
            raise ConflictError(f"the receiver names that suit group {each!r} are taken: choose another --channel")
        names[each] = name
    earlier = {name: each.dead_letters for name, each in observed.items()}
    told = {each: letters.get(each) or letters.get("") or earlier.get(each) for each in wanted}
    guessed = [each for each in wanted if not told[each]] if found.dead_letters else []
    if guessed and len(found.dead_letters) > 1:
        raise InvalidError(
            f"the dead letters of {', '.join(map(printable, guessed))} may be in "
            f"{' or '.join(found.dead_letters)}: say which with --dead-letters"
        )

    spec = given(window_seconds=window_seconds, format=payload_format, key_format=key_format, department=department)
    home = (await api().put_channel(channel, topic=topic, **spec)).department
    receivers: list[Any] = []
    for each in wanted:
        before = observed.get(each)
        where = found.dead_letters[0] if each in guessed else told[each]
        options = given(dead_letters=where, starts=starts or (before and before.starts))
        options |= {} if before and not department else {"department": home}
        receivers.append(await api().put_receiver(names[each], channel=channel, group=each, **options))
    print_table(receivers, ["name", "group", "channel", "dead_letters", "starts"], as_json=as_json)
    if not as_json:
        print(f"\nRecords of {topic} from now on are tracked: anabranch jobs list --flow {channel}")
        if absent := [printable(each) for each in wanted if each not in {reader.group for reader in found.groups}]:
            print(f"{topic} is not read by {', '.join(absent)} so far. Check the spelling, since every job will wait.")
        if guessed:
            print(
                f"The dead letters of {', '.join(map(printable, guessed))} are taken to be in {found.dead_letters[0]}. "
                "If a group has them elsewhere, as Kafka Connect does, its failures count as done: "
                "run this again with --dead-letters GROUP=TOPIC."
            )
        if without := [printable(each.group) for each in receivers if not each.dead_letters]:
            print(
                f"No dead letters are read for {', '.join(without)}, so whatever is committed counts as done. "
                f"{' or '.join(usual_topics(topic))} is read if it appears. "
                "For any other topic, run this again with --dead-letters GROUP=TOPIC."
            )


def _as_name(text: str) -> str:
    """Kafka takes more in the names of topics and groups than we do in ours."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).lstrip("._-")[:100] or "unnamed"
