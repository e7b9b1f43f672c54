"""The names of a dataset's files and columns. Paths are relative to its folder."""

V2_0, V2_1, V3_0 = VERSIONS = "v2.0", "v2.1", "v3.0"

INFO = "meta/info.json"
STATS = "meta/stats.json"
MODALITY = "meta/modality.json"

EPISODES_V2 = "meta/episodes.jsonl"
TASKS_V2 = "meta/tasks.jsonl"
EPISODE_STATS_V2 = "meta/episodes_stats.jsonl"
DATA_V2 = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_V2 = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

EPISODES_V3 = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
TASKS_V3 = "meta/tasks.parquet"
DATA_V3 = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_V3 = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

CHUNKS_SIZE = 1000  # episodes (v2) or files (v3) in a folder

STATE = "observation.state"
ACTION = "action"
CAMERA_PREFIX = "observation.images."
INTERVENTION = "intervention"
TIMESTAMP = "timestamp"
FRAME_INDEX = "frame_index"
EPISODE_INDEX = "episode_index"
INDEX = "index"
TASK_INDEX = "task_index"
