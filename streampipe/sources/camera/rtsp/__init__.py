"""An RTSP client for H.264 and HEVC. FFmpeg's hides marker bits and sequence numbers, and cannot be cancelled."""
