"""Where a new receiver begins on a channel whose topic or whose group is somebody else's. It blocks."""

from contextlib import closing

from ...schemas.registry.models import ReceiverSpec
from ...schemas.topics.dead_letters import usual_topics
from ...schemas.topics.observing import LetterCursors, Progress
from ...schemas.values.stored import write_stored
from ...store.registry.receivers import Starts
from ...streams.admin.existing import GroupWatch, check_topic
from ...streams.admin.positions import Positions
from ...streams.admin.topics import prepare_channel, prepare_receiver
from ...streams.cluster import Cluster


def prepare(cluster: Cluster, name: str, spec: ReceiverSpec, topic: str | None) -> Starts:
    """`topic` is the channel's existing one. Raises InvalidError if that is gone."""
    if topic:
        check_topic(cluster, topic)
    if spec.group is None:
        return Starts(*prepare_receiver(cluster, name, spec.channel, topic), topic)
    read, positions = topic or cluster.data(spec.channel), Positions(cluster)
    prepare_channel(cluster, spec.channel, topic)
    with closing(GroupWatch(cluster, spec.group)) as watch:
        # The letters' ends come before the topic's, so that none about a tracked record is passed over.
        letters = None
        if letters_topic := spec.dead_letters or next(iter(positions.topic_ids(usual_topics(read))), None):
            ends = positions.stable_ends([letters_topic])
            letters_id = positions.topic_ids([letters_topic]).get(letters_topic, "")
            offsets = {partition: offset for (_, partition), offset in ends.items()}
            letters = LetterCursors(topic=letters_topic, topic_id=letters_id, offsets=offsets)
        view = watch.look(read)
    starts = prepare_channel(cluster, spec.channel, topic)
    progress = Progress(topic_id=positions.topic_ids([read]).get(read, ""), letters=letters)
    # What it had committed before we came is taken as it stands, even where that is beyond an open transaction.
    progress.see(view, spec.group, starts, from_earliest=True)
    return Starts(starts, [], topic, write_stored(progress))
