"""The release. The wheel, the image and the chart all take their version from here."""

__version__ = "0.5.0"
