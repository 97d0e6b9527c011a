"""From raw inputs to scores and decisions, with a checkpoint alone. It needs no Trainer and no config file."""

from lightning_tpauc.serving._explaining import ORDERS, explain
from lightning_tpauc.serving._export import export
from lightning_tpauc.serving._format_1 import record_of
from lightning_tpauc.serving._importance import importance
from lightning_tpauc.serving._models import ModelMaker, restored_model, stored_arguments
from lightning_tpauc.serving._points import has_points, points_table
from lightning_tpauc.serving._predicting import Extras, predict, with_extras
from lightning_tpauc.serving._predictor import Predictor
from lightning_tpauc.serving._service import columns_read, monitor_options, monitored
