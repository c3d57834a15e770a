## The start of a kernel of `bands`: its types, its sizes and its epilogue. `problem` is the block's last stage.
<%namespace name="arithmetic" file="../arithmetic.mako"/>
<%namespace name="task" file="../task.mako"/>
<%namespace name="output" file="../output.mako"/>
<%namespace name="math" file="/dialects/c/functions.mako"/>
${arithmetic.vocabulary()}

/* The sizes are those of the depthwise stage, but OUT_CHANNELS are the block's. */
${task.sizes()}
${output.writing()}
% if lacks_functions:
    ${math.functions()}
% endif

/* A chunk is CHUNK of the depthwise stage's IN_CHANNELS. Each of the PARTS tasks of a tile takes TASK_CHUNKS. */
enum { CHUNK = ${schedule.chunk}, CHUNKS = ${schedule.slices} };
${dialect.constants(TASK_CHUNKS=schedule.division.task_slices, PARTS=schedule.division.parts)}

/* A band is BAND rows of a tile. */
enum { BAND = ${schedule.band}, BANDS = ${schedule.bands} };
