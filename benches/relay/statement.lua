-- A sysbench test that repeats the statement in a file.

sysbench.cmdline.options = {
   file = {"The file that holds the statement", ""},
   reconnect = {"Log in anew for each statement", false},
   numbered = {"Put a new number in place of the statement's %s each time", false},
}

function thread_init()
   driver = sysbench.sql.driver()
   connection = driver:connect()
   statement = assert(io.open(sysbench.opt.file)):read("*a")
   -- The process id keeps one run's numbers apart from the last run's.
   prefix = assert(io.open("/proc/self/stat")):read("*n") .. "_" .. sysbench.tid .. "_"
   count = 0
end

function event()
   count = count + 1
   connection:query(sysbench.opt.numbered and statement:format(prefix .. count) or statement)
   if sysbench.opt.reconnect then
      connection:disconnect()
      connection = driver:connect()
   end
end
