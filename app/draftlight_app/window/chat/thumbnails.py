"""A message's pictures: a thumbnail for each, and the large view that a click opens."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QRectF, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QImage, QKeyEvent, QPainter, QPainterPath, QPaintEvent, QPen
from PySide6.QtWidgets import QAbstractButton, QDialog, QSizePolicy, QWidget

from draftlight_app.store import AttachedPicture
from draftlight_app.window.kit.flow import flow
from draftlight_app.window.kit.theme import theme
from draftlight_app.window.kit.widgets import STRETCH, IconButton, button, column, icon, label, row, tip
from draftlight_app.window.state.background import NotReadyError, Prepared

SMALL, LARGE, ALONE = QSize(128, 64), QSize(180, 120), QSize(360, 240)
"""The room for a thumbnail: in a message that is being written, and in a sent one with others or without."""
_LEAST = QSize(48, 48)
_RADIUS, _POLL_MILLISECONDS = 7, 40
_Wanted = tuple[AttachedPicture, int, int]


def _draw(wanted: _Wanted) -> QImage:
    """As the model gets it: upright, and on white."""
    from PIL.Image import Resampling

    picture, width, height = wanted
    image = picture.picture.image()
    pixels = image.resize((width, height), Resampling.LANCZOS, reducing_gap=3).tobytes()
    return QImage(pixels, width, height, 3 * width, QImage.Format.Format_RGB888).copy()


_thumbnails, _large = Prepared(_draw, 100), Prepared(_draw, 1)


def _within(picture: AttachedPicture, room: QSize) -> QSize:
    size = QSize(picture.width, picture.height)
    return size.scaled(size.boundedTo(room), Qt.AspectRatioMode.KeepAspectRatio).expandedTo(QSize(1, 1))


class _Drawing:
    """Paints a picture in the middle of a widget, with a pixel for each of the screen's. Another thread decodes it."""

    def __init__(self, widget: QWidget, picture: AttachedPicture, cache: Prepared[_Wanted, QImage]) -> None:
        self._widget, self._picture, self._cache = widget, picture, cache
        self._made: _Wanted | None = None
        self._wanted: _Wanted | None = None
        self.image: QImage | None = None
        self._poll = QTimer(widget, singleShot=True, interval=_POLL_MILLISECONDS)
        self._poll.timeout.connect(widget.update)

    @property
    def lost(self) -> bool:
        return self._made is not None and self.image is None

    def paint(self, painter: QPainter) -> None:
        widget, ratio = self._widget, self._widget.devicePixelRatioF()
        size = _within(self._picture, widget.size())
        wanted = self._picture, round(size.width() * ratio), round(size.height() * ratio)
        if wanted != self._made:
            self._wanted = self._wanted or wanted  # While a window is resized, one size at a time is made.
            try:
                self.image = self._cache.get(self._wanted)
                if self.image is None:  # Its file may be restored.
                    self._cache.forget(self._wanted)
                self._made, self._wanted = self._wanted, None
            except NotReadyError:
                pass
            if wanted != self._made:
                self._poll.start()
        if self.image is not None:
            left, top = (widget.width() - size.width()) // 2, (widget.height() - size.height()) // 2
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(QRectF(left, top, size.width(), size.height()), self.image)
        else:
            sign = icon("ph.warning", theme().colours.warning) if self.lost else icon("ph.image")
            middle = widget.rect().center()
            sign.paint(painter, middle.x() - 9, middle.y() - 9, 18, 18)


def _about(picture: AttachedPicture) -> str:
    return f"{picture.name} · {picture.width:,} × {picture.height:,}"


def _first_frame(pictures: Sequence[AttachedPicture]) -> str:
    names = [one.name for one in pictures if one.animated]
    if len(names) > 1:
        return f"{len(names)} pictures are animated. The model sees only the first frame of each."
    return "".join(f"{name} is animated. The model sees only its first frame." for name in names)


class Thumbnail(QAbstractButton):
    removed = Signal()

    def __init__(self, picture: AttachedPicture, room: QSize, removable: bool) -> None:
        super().__init__()
        self.picture, self.drawing = picture, _Drawing(self, picture, _thumbnails)
        self.setFixedSize(_within(picture, room).expandedTo(_LEAST))
        self.setAccessibleName(f"Show {picture.name}")
        self.setToolTip(tip(_about(picture)))
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.clicked.connect(self._show_large)
        if removable:
            remove = IconButton("ph.x", f"Remove {picture.name}", "corner")
            remove.setParent(self)
            remove.setIconSize(QSize(12, 12))
            remove.setGeometry(self.width() - 23, 3, 20, 20)
            remove.clicked.connect(self.removed)

    def sizeHint(self) -> QSize:
        return self.size()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self.removed.emit()
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.click()
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, outline = theme().colours, QPainterPath()
        outline.addRoundedRect(QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5), _RADIUS, _RADIUS)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillPath(outline, QColor(colours.raised))
            painter.setClipPath(outline)
            self.drawing.paint(painter)
            painter.setClipping(False)
            edge = QPen(QColor(colours.accent), 3) if self.hasFocus() else QPen(QColor(colours.border), 1)
            painter.strokePath(outline, edge)

    def _show_large(self) -> None:
        PictureView(self.picture, self.window()).open()


class Thumbnails(QWidget):
    changed = Signal(object)
    """The pictures, after the user removed one."""

    def __init__(self, *, editable: bool) -> None:
        super().__init__()
        self._editable = editable
        self.pictures: tuple[AttachedPicture, ...] = ()
        self._flow, self._note = flow(margins=(0, 3, 0, 4), line_gap=6), label(role="muted", wrap=True)
        self._layout = column(self._flow, self._note, spacing=0)
        self.setLayout(self._layout)
        self.setVisible(False)

    def show_pictures(self, pictures: Sequence[AttachedPicture]) -> None:
        if tuple(pictures) == self.pictures:
            return
        self.pictures = tuple(pictures)
        for old in self.findChildren(Thumbnail):
            old.hide()
            old.deleteLater()
        room = SMALL if self._editable else LARGE if pictures[1:] else ALONE
        for picture in pictures:
            thumbnail = Thumbnail(picture, room, self._editable)
            thumbnail.removed.connect(partial(self._remove, picture))
            self._flow.addWidget(thumbnail)
            thumbnail.show()
        self._note.setText(note := _first_frame(pictures))
        self._note.setVisible(bool(note))
        self.setVisible(bool(pictures))

    def fit(self, room: int) -> None:
        """As narrow as they can be, in a bubble that goes by its content."""
        note = self._note.fontMetrics().horizontalAdvance(self._note.text()) + 2
        width = min(max(self._flow.sizeHint().width() - self._flow.spacing(), note), room)
        self.setFixedSize(width, self._layout.totalHeightForWidth(width))

    def _remove(self, picture: AttachedPicture) -> None:
        self.changed.emit(tuple(one for one in self.pictures if one != picture))


class _Canvas(QWidget):
    def __init__(self, picture: AttachedPicture) -> None:
        super().__init__()
        self._picture, self.drawing = picture, _Drawing(self, picture, _large)
        self.setAccessibleName(picture.name)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self.drawing.paint(painter)
            if self.drawing.lost:
                below = self.rect().adjusted(0, 60, 0, 0)
                painter.drawText(below, Qt.AlignmentFlag.AlignCenter, "Its saved copy is missing or damaged.")


class PictureView(QDialog):
    def __init__(self, picture: AttachedPicture, parent: QWidget) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(picture.name.replace("[*]", "[*][*]"))  # Qt takes [*] for the place of a "modified" sign.
        self.canvas, close = _Canvas(picture), button("Close")
        close.clicked.connect(self.reject)
        about = label(" · ".join(filter(None, (_about(picture), _first_frame([picture])))), "muted", wrap=True)
        tools = row(about, STRETCH, close)
        tools.setStretch(0, 100)
        self.setLayout(column(self.canvas, tools, spacing=8, margins=(14, 12, 14, 12)))
        around = QSize(28, 32 + close.sizeHint().height())
        self.resize((_within(picture, parent.size() * 0.92 - around) + around).expandedTo(QSize(420, 260)))
