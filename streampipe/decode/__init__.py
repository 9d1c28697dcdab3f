"""From packets to pictures, and the one step that passes a decoded frame on."""
