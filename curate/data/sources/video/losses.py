"""Noticing that FFmpeg has passed over damaged bytes, which it does without an error in Matroska and AVI files."""

import av

OVERHEAD_BYTES = 256
"""More than Matroska puts between two packets."""


class LossWatch:
    """It is shown every packet of a file, of all streams and in order."""

    def __init__(self, file_format: str, video: av.VideoStream) -> None:
        self.file_format = file_format
        self.video = video
        self.end: int | None = None
        self.has_skipped_bytes = False
        self.due: int | None = None
        self.is_out_of_step = False

    def follows_a_loss(self, packet: av.Packet) -> bool:
        if self.file_format == "matroska":
            return self._leaves_a_gap(packet)
        return self.file_format == "avi" and packet.stream_index == self.video.index and self._leaves_the_index(packet)

    def _leaves_a_gap(self, packet: av.Packet) -> bool:
        """Whether both bytes and time are missing. Either alone is normal: a padded file, a variable frame rate."""
        start = packet.pos or 0
        self.has_skipped_bytes |= self.end is not None and start - self.end > OVERHEAD_BYTES
        self.end = max(start, self.end or 0) + packet.size
        if packet.stream_index != self.video.index or packet.pts is None:
            return False
        is_lost = self.has_skipped_bytes and self.due is not None and packet.pts > self.due
        self.has_skipped_bytes = False
        self.due = max(self.due or 0, packet.pts + 2 * (packet.duration or 0))
        return is_lost

    def _leaves_the_index(self, packet: av.Packet) -> bool:
        """Whether this is the first packet that is not the one which the file's index lists for its time."""
        entries = self.video.index_entries
        number = entries.search_timestamp(packet.dts or 0, any_frame=True)
        if self.is_out_of_step or number < 0 or entries[number].timestamp != packet.dts:
            return False
        self.is_out_of_step = 0 < entries[number].size != packet.size
        return self.is_out_of_step
