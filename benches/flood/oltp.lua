-- Runs the sysbench test named by $OLTP_TEST, and logs when each transaction ended and how long it
-- took, in seconds, to a file per thread. sysbench's own percentiles cannot be cut into phases.
require(os.getenv("OLTP_TEST"))

ffi.cdef [[
  typedef struct { long seconds; long nanoseconds; } oltp_time;
  int clock_gettime(int clock, oltp_time *time);
]]
local REALTIME = 0
local time = ffi.new("oltp_time")

local function now()
  ffi.C.clock_gettime(REALTIME, time)
  return tonumber(time.seconds) + tonumber(time.nanoseconds) / 1e9
end

local test_init, test_event, test_done, log = thread_init, event, thread_done

function thread_init(id)
  log = assert(io.open("thread" .. id, "w"))
  test_init(id)
end

function event(id)
  local start = now()
  test_event(id)
  local finish = now()
  log:write(string.format("%.6f %.6f\n", finish, finish - start))
end

function thread_done(id)
  log:close()
  test_done(id)
end
