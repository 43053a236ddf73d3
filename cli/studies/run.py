from ...engine.report.plain import SAMPLE_ROWS, plain_page
from ...engine.study import ONE_REPLY
from . import StudyView

VIEW = StudyView(ONE_REPLY, plain_page, text_rows=SAMPLE_ROWS)
