"""What only the application needs of the library. The manual does not show these names, so they may change."""

from draftlight.chat.pictures import CannotSeeError
from draftlight.chat.trimming import Room, cuts_to_try, history_notice
from draftlight.engine import prompt_cache
from draftlight.measure.busy import LoadMeter
from draftlight.measure.cells import is_saved, save_tuning
from draftlight.measure.llama_cpp import LlamaCpp
from draftlight.measure.peer_flags import llama_server_flags, vllm_config
from draftlight.measure.questions import BENCH_QUESTIONS, spread
from draftlight.measure.report import Ratio, ReportRow
from draftlight.measure.saved import TUNED_PRESET, delete_preset, presets, save_preset, tuned_draft, tuned_settings
from draftlight.measure.stock import Transformers
from draftlight.measure.synthetic import SHAPES, check_gpu, run_synthetic
from draftlight.measure.trials import record_run, run_trial
from draftlight.measure.tuner import TUNING_PROMPTS
from draftlight.models.advice import best_draft, best_local_pair, drafts_for, local_pairs
from draftlight.models.hub.access import RefusedError, use_token
from draftlight.models.hub.names import short_name
from draftlight.models.library.gpu_offer import GpuOffer, gpu_offer
from draftlight.models.library.inventory import local_models, remove
from draftlight.models.library.missing_mmproj import MissingMmproj, fetch_mmproj, missing_mmproj
from draftlight.models.library.needs import Needs, needs, suits
from draftlight.models.library.recommended import CataloguePair, catalogue, next_pair, recommended_pair
from draftlight.models.library.seeing import seeing_model
from draftlight.models.places import (
    add_model_folder,
    forget_model_folder,
    lm_studio_homes,
    model_folders,
    searched_folders,
)
from draftlight.models.source import fetch, is_on_disk, moves_to_llama_cpp
from draftlight.runners.cpu.packed_cache import cache_cap, cache_size, clear_cache, set_cache_cap
from draftlight.runners.cpu.status import cpu_runner_status
from draftlight.runners.llama_cpp.setup.install import install_llama_cpp
from draftlight.runners.select import RUNNERS, auto_runner, choose_runner
from draftlight.runners.state_folder import StateFolder, shrink_states, states_size
from draftlight.runners.state_pool import Use
from draftlight.system.errors import PolledEvent
from draftlight.system.files import keep_aside
from draftlight.system.folders import folder
from draftlight.system.idle import is_measuring, on_battery
from draftlight.system.machine import devices
from draftlight.system.remote import CrashError, Remote, run_if_child
from draftlight.system.sizes import format_size
from draftlight.trace.settings import DRAFT_SETTINGS, EFFORTS, MAX_DRAFT, MAX_WIDTH
from draftlight.vision.picture import (
    MAX_PICTURE_BYTES,
    MAX_PICTURES,
    MAX_PICTURES_A_MESSAGE,
    MAX_PIXELS,
    Picture,
    PictureError,
    is_picture,
)
