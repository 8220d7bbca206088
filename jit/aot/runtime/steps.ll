; What steps are made of: reading a condition, counting trips, and sharing a kernel's tasks among threads.

define internal i1 @goes.on(ptr %frame) {
  %call = call ptr @frame.call(ptr %frame)
  %cancel = call ptr @call.cancel(ptr %call)
  %unwatched = icmp eq ptr %cancel, null
  br i1 %unwatched, label %answer, label %look
look:
  %flag = load atomic i8, ptr %cancel monotonic, align 1
  %cancelled = icmp ne i8 %flag, 0
  call void @fail.cancelled(ptr %frame, i1 %cancelled)
  br label %answer
answer:
  %failed = call i1 @failed(ptr %frame)
  %goes_on = xor i1 %failed, true
  ret i1 %goes_on
}

; After a failure the scalar may have no memory yet, so these two do not read it.
define internal i1 @read.truth(ptr %frame, ptr %scalar) {
  %failed = call i1 @failed(ptr %frame)
  br i1 %failed, label %none, label %read
read:
  %byte = load i8, ptr %scalar
  %truth = icmp ne i8 %byte, 0
  ret i1 %truth
none:
  ret i1 false
}

define internal i64 @read.size(ptr %frame, ptr %scalar) {
  %failed = call i1 @failed(ptr %frame)
  br i1 %failed, label %none, label %read
read:
  %size = load i64, ptr %scalar
  ret i64 %size
none:
  ret i64 0
}

define internal i1 @has.trips.left(ptr %frame, i64 %slot, i64 %trips) alwaysinline {
  %done = call i64 @size(ptr %frame, i64 %slot)
  %more = icmp slt i64 %done, %trips
  %goes_on = call i1 @goes.on(ptr %frame)
  %again = and i1 %more, %goes_on
  ret i1 %again
}

define internal void @count.trip(ptr %frame, i64 %slot) alwaysinline {
  %done = call i64 @size(ptr %frame, i64 %slot)
  %next = add i64 %done, 1
  call void @set.size(ptr %frame, i64 %slot, i64 %next)
  ret void
}

; ---- Kernels

define internal i64 @tasks.to.do(i64 %elements, i64 %tasks) {
  %least = call i64 @llvm.smin.i64(i64 %elements, i64 %tasks)
  %any = icmp sgt i64 %least, 0
  %to_do = select i1 %any, i64 %tasks, i64 0
  ret i64 %to_do
}

; Any thread may be here. A kernel gives zero, or one more than the number of the check that failed.
define internal void @note.check(ptr %frame, ptr %checks, i32 %result) {
  %passed = icmp eq i32 %result, 0
  br i1 %passed, label %done, label %note
note:
  %number = sub i32 %result, 1
  %check = getelementptr %Check, ptr %checks, i32 %number
  %at = call ptr @frame.failed.at(ptr %frame)
  store atomic ptr %check, ptr %at monotonic, align 8
  br label %done
done:
  ret void
}

; A thread's share is its next task and its end. As in runtime/pool.c, each thread starts on its own, so that it
; tends to get the data that it has in its cache, and then helps with the others'.
%Share = type {i64, i64}

define internal void @work(ptr %frame, i32 %index) {
entry:
  %thread = sext i32 %index to i64
  %threads = call i64 @frame.threads(ptr %frame)
  %shares = call ptr @frame.shares(ptr %frame)
  %step = call ptr @frame.step(ptr %frame)
  %grain = call i64 @frame.grain(ptr %frame)
  br label %visit
visit:
  %owner = phi i64 [%thread, %entry], [%next_owner, %leave]
  %share = call ptr @for.thread(ptr %frame, ptr %shares, i64 %owner)
  %end_at = getelementptr %Share, ptr %share, i32 0, i32 1
  %end = load i64, ptr %end_at
  br label %look
look:
  %seen = load atomic i64, ptr %share monotonic, align 8
  %seems_left = icmp slt i64 %seen, %end
  br i1 %seems_left, label %take, label %leave
take:
  %begin = atomicrmw add ptr %share, i64 %grain monotonic, align 8
  %was_left = icmp slt i64 %begin, %end
  br i1 %was_left, label %do, label %leave
do:
  %full = add i64 %begin, %grain
  %stop = call i64 @llvm.smin.i64(i64 %full, i64 %end)
  call void %step(ptr %frame, i64 %thread, i64 %begin, i64 %stop)
  br label %look
leave:
  %following = add i64 %owner, 1
  %wraps = icmp eq i64 %following, %threads
  %next_owner = select i1 %wraps, i64 0, i64 %following
  %all_visited = icmp eq i64 %next_owner, %thread
  br i1 %all_visited, label %done, label %visit
done:
  ret void
}

define internal void @share.out(ptr %frame, ptr %step, i64 %tasks, i64 %least_grain) {
entry:
  %threads = call i64 @frame.threads(ptr %frame)
  %grains_a_thread = call i64 @GRAINS_A_THREAD()
  %grains = mul i64 %threads, %grains_a_thread
  %fine = sdiv i64 %tasks, %grains
  %half = sdiv i64 %tasks, 2
  %worthwhile = call i64 @llvm.smax.i64(i64 %fine, i64 %least_grain)
  %shared = call i64 @llvm.smin.i64(i64 %worthwhile, i64 %half)
  %grain = call i64 @llvm.smax.i64(i64 %shared, i64 1)
  call void @frame.grain.set(ptr %frame, i64 %grain)
  call void @frame.step.set(ptr %frame, ptr %step)
  %shares = call ptr @frame.shares(ptr %frame)
  br label %each
each:
  %thread = phi i64 [0, %entry], [%next, %each]
  %begin = phi i64 [0, %entry], [%end, %each]
  %next = add i64 %thread, 1
  %scaled = mul i64 %tasks, %next
  %end = sdiv i64 %scaled, %threads
  %share = call ptr @for.thread(ptr %frame, ptr %shares, i64 %thread)
  %end_at = getelementptr %Share, ptr %share, i32 0, i32 1
  store i64 %begin, ptr %share
  store i64 %end, ptr %end_at
  %more = icmp slt i64 %next, %threads
  br i1 %more, label %each, label %start
start:
  %call = call ptr @frame.call(ptr %frame)
  %parallel = call ptr @call.parallel_for(ptr %call)
  %user = call ptr @call.parallel_user(ptr %call)
  %count = trunc i64 %threads to i32
  call void %parallel(ptr %user, ptr @work, ptr %frame, i32 %count)
  ret void
}

; Up to `most_alone` tasks take less time than other threads would save.
define internal void @run.tasks(ptr %frame, ptr %step, i64 %tasks, i64 %most_alone, i64 %least_grain) {
  %goes_on = call i1 @goes.on(ptr %frame)
  %any = icmp sgt i64 %tasks, 0
  %runs = and i1 %goes_on, %any
  br i1 %runs, label %choose, label %done
choose:
  %call = call ptr @frame.call(ptr %frame)
  %parallel = call ptr @call.parallel_for(ptr %call)
  %threads = call i64 @frame.threads(ptr %frame)
  %busy_threads = call i64 @llvm.smin.i64(i64 %threads, i64 %tasks)
  %has_parallel = icmp ne ptr %parallel, null
  %several = icmp sgt i64 %busy_threads, 1
  %large = icmp sgt i64 %tasks, %most_alone
  %can_share = and i1 %has_parallel, %several
  %shares = and i1 %can_share, %large
  br i1 %shares, label %together, label %alone
alone:
  call void %step(ptr %frame, i64 0, i64 0, i64 %tasks)
  br label %review
together:
  call void @share.out(ptr %frame, ptr %step, i64 %tasks, i64 %least_grain)
  br label %review
review:
  %check = call ptr @frame.failed(ptr %frame)
  %passed = icmp eq ptr %check, null
  br i1 %passed, label %done, label %fail
fail:
  %failure = load %Check, ptr %check
  %status = extractvalue %Check %failure, 0
  %message = extractvalue %Check %failure, 1
  call void (ptr, i64, ptr, ...) @fail(ptr %frame, i64 %status, ptr @words.plain, ptr %message)
  br label %done
done:
  ret void
}

; ---- The two functions of jit/cpu/library.c that libm lacks

define internal i64 @unsigned_power(i64 %base, i64 %exponent) {
entry:
  br label %test
test:
  %power = phi i64 [1, %entry], [%next_power, %each]
  %square = phi i64 [%base, %entry], [%next_square, %each]
  %bits = phi i64 [%exponent, %entry], [%next_bits, %each]
  %more = icmp ne i64 %bits, 0
  br i1 %more, label %each, label %done
each:
  %odd = trunc i64 %bits to i1
  %factor = select i1 %odd, i64 %square, i64 1
  %next_power = mul i64 %power, %factor
  %next_square = mul i64 %square, %square
  %next_bits = lshr i64 %bits, 1
  br label %test
done:
  ret i64 %power
}

define internal i64 @signed_power(i64 %base, i64 %exponent) {
  %magnitude = call i64 @llvm.abs.i64(i64 %base, i1 false)
  %not_unit = icmp ne i64 %magnitude, 1
  %negative = icmp slt i64 %exponent, 0
  %vanishes = and i1 %not_unit, %negative
  %power = call i64 @unsigned_power(i64 %base, i64 %exponent)
  %result = select i1 %vanishes, i64 0, i64 %power
  ret i64 %result
}
