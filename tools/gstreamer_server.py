"""GStreamer's RTSP server, on loopback. It prints its port, and plays one MP4 to each client as /cam.

    /usr/bin/python3 gstreamer_server.py FILE h264|h265 PASSWORD

It runs on the system's Python, which has the bindings: python3-gi and gir1.2-gst-rtsp-server-1.0 on Debian.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

path, codec, password = sys.argv[1:]
Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(f'( filesrc location="{path}" ! qtdemux ! {codec}parse ! rtp{codec}pay name=pay0 pt=97 )')
rights = "viewer, media.factory.access=true, media.factory.construct=true"
factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
token, guard = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
token.set_string("media.factory.role", "viewer")
guard.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
guard.add_digest("admin", password, token)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service="0")
server.set_auth(guard)
server.get_mount_points().add_factory("/cam", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
