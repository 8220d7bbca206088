; Arithmetic on sizes, as dim_evaluate does it, and the parts of the workspace, as jit/aot/build.h lists them.

define internal ptr @size.at(ptr %frame, i64 %slot) alwaysinline {
  %sizes = call ptr @frame.sizes(ptr %frame)
  %at = getelementptr i64, ptr %sizes, i64 %slot
  ret ptr %at
}

define internal i64 @size(ptr %frame, i64 %slot) {
  %at = call ptr @size.at(ptr %frame, i64 %slot)
  %size = load i64, ptr %at
  ret i64 %size
}

define internal void @set.size(ptr %frame, i64 %slot, i64 %size) alwaysinline {
  %at = call ptr @size.at(ptr %frame, i64 %slot)
  store i64 %size, ptr %at
  ret void
}

define internal i64 @unless.overflowed(ptr %frame, {i64, i1} %result) alwaysinline {
  %overflowed = extractvalue {i64, i1} %result, 1
  call void @fail.overflow(ptr %frame, i1 %overflowed)
  %value = extractvalue {i64, i1} %result, 0
  ret i64 %value
}

define internal i64 @sum(ptr %frame, i64 %a, i64 %b) {
  %result = call {i64, i1} @llvm.sadd.with.overflow.i64(i64 %a, i64 %b)
  %sum = call i64 @unless.overflowed(ptr %frame, {i64, i1} %result)
  ret i64 %sum
}

define internal i64 @product(ptr %frame, i64 %a, i64 %b) {
  %result = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %a, i64 %b)
  %product = call i64 @unless.overflowed(ptr %frame, {i64, i1} %result)
  ret i64 %product
}

; Rounds down. A divisor of zero gives zero.
define internal i64 @quotient(ptr %frame, i64 %a, i64 %b) {
  %negative = icmp slt i64 %b, 0
  call void @fail.divisor(ptr %frame, i1 %negative, i64 %b)
  %positive = icmp sgt i64 %b, 0
  br i1 %positive, label %divide, label %none
divide:
  %toward_zero = sdiv i64 %a, %b
  %rest = srem i64 %a, %b
  %correction = ashr i64 %rest, 63
  %quotient = add i64 %toward_zero, %correction
  ret i64 %quotient
none:
  ret i64 0
}

define internal i64 @remainder.of(ptr %frame, i64 %a, i64 %b) {
  %quotient = call i64 @quotient(ptr %frame, i64 %a, i64 %b)
  %whole = mul i64 %quotient, %b
  %rest = sub i64 %a, %whole
  %positive = icmp sgt i64 %b, 0
  %remainder = select i1 %positive, i64 %rest, i64 0
  ret i64 %remainder
}

define internal i64 @least(ptr %frame, i64 %a, i64 %b) alwaysinline {
  %least = call i64 @llvm.smin.i64(i64 %a, i64 %b)
  ret i64 %least
}

define internal i64 @greatest(ptr %frame, i64 %a, i64 %b) alwaysinline {
  %greatest = call i64 @llvm.smax.i64(i64 %a, i64 %b)
  ret i64 %greatest
}

define internal void @check.size(ptr %frame, i1 %holds, i64 %status, ptr %message, i64 %left, ptr %relation, i64 %right) {
  br i1 %holds, label %done, label %fail
fail:
  call void (ptr, i64, ptr, ...) @fail(ptr %frame, i64 %status, ptr @words.relation, ptr %message, i64 %left, ptr %relation, i64 %right)
  br label %done
done:
  ret void
}

define internal i64 @bytes(ptr %frame, i64 %count, i64 %element_size) {
  %most = call i64 @MAX_ELEMENTS()
  %too_many = icmp sgt i64 %count, %most
  call void @fail.elements(ptr %frame, i1 %too_many, i64 %count)
  %at_least_none = call i64 @llvm.smax.i64(i64 %count, i64 0)
  %elements = select i1 %too_many, i64 0, i64 %at_least_none
  %bytes = mul i64 %elements, %element_size
  ret i64 %bytes
}

; ---- The workspace

define internal i64 @aligned(i64 %bytes) alwaysinline {
  %alignment = call i64 @BUFFER_ALIGNMENT()
  %mask = sub i64 0, %alignment
  %slack = sub i64 %alignment, 1
  %beyond = add i64 %bytes, %slack
  %aligned = and i64 %beyond, %mask
  ret i64 %aligned
}

; Where a buffer starts and ends.
%Span = type {i64, i64}

define internal i64 @span.start(ptr %spans, i64 %index) {
  %at = getelementptr %Span, ptr %spans, i64 %index, i32 0
  %start = load i64, ptr %at
  ret i64 %start
}

; The offset, or the span's end if that is higher.
define internal i64 @above(ptr %spans, i64 %index, i64 %offset) {
  %at = getelementptr %Span, ptr %spans, i64 %index, i32 1
  %end = load i64, ptr %at
  %higher = call i64 @llvm.smax.i64(i64 %end, i64 %offset)
  ret i64 %higher
}

; With the padding that jit/memory.c gives a buffer.
define internal void @set.span(ptr %frame, ptr %spans, i64 %index, i64 %offset, i64 %count, i64 %element_size) {
  %bytes = call i64 @bytes(ptr %frame, i64 %count, i64 %element_size)
  %aligned = call i64 @aligned(i64 %bytes)
  %page = call i64 @BUFFER_PAGE()
  %into_page = urem i64 %aligned, %page
  %whole_pages = icmp eq i64 %into_page, 0
  %stagger = call i64 @BUFFER_STAGGER()
  %padding = select i1 %whole_pages, i64 %stagger, i64 0
  %padded = add i64 %aligned, %padding
  %end = call i64 @sum(ptr %frame, i64 %offset, i64 %padded)
  %start_at = getelementptr %Span, ptr %spans, i64 %index, i32 0
  %end_at = getelementptr %Span, ptr %spans, i64 %index, i32 1
  store i64 %offset, ptr %start_at
  store i64 %end, ptr %end_at
  ret void
}

define internal void @place(ptr %frame, i64 %buffer, ptr %base, i64 %offset) {
  %pointer = getelementptr i8, ptr %base, i64 %offset
  call void @set.pointer(ptr %frame, i64 %buffer, ptr %pointer)
  ret void
}

define internal void @need.workspace(ptr %frame) {
  %planned = call i64 @lay_out.planned(ptr %frame, ptr null)
  %scratch = call i64 @lay_out.scratch(ptr %frame, ptr null)
  %share = call i64 @SHARE_BYTES()
  %each = call i64 @sum(ptr %frame, i64 %share, i64 %scratch)
  call void @frame.planned_bytes.set(ptr %frame, i64 %planned)
  call void @frame.thread_bytes.set(ptr %frame, i64 %each)
  %threads = call i64 @frame.threads(ptr %frame)
  %all_threads = call i64 @product(ptr %frame, i64 %threads, i64 %each)
  %buffers = call i64 @sum(ptr %frame, i64 %planned, i64 %all_threads)
  %overhead = call i64 @OVERHEAD_BYTES()
  %total = call i64 @sum(ptr %frame, i64 %buffers, i64 %overhead)
  %failed = call i1 @failed(ptr %frame)
  %needed = select i1 %failed, i64 0, i64 %total
  %call = call ptr @frame.call(ptr %frame)
  call void @call.workspace_needed.set(ptr %call, i64 %needed)
  ret void
}

define internal void @divide.workspace(ptr %frame) {
  %call = call ptr @frame.call(ptr %frame)
  %needed = call i64 @call.workspace_needed(ptr %call)
  %room = call i64 @room.of.workspace(ptr %call)
  %small = icmp ult i64 %room, %needed
  call void @fail.small_workspace(ptr %frame, i1 %small, i64 %needed, i64 %room)

  %workspace = call ptr @call.workspace(ptr %call)
  %address = ptrtoint ptr %workspace to i64
  %aligned = call i64 @aligned(i64 %address)
  %skipped = sub i64 %aligned, %address
  %pointers = getelementptr i8, ptr %workspace, i64 %skipped
  %table_bytes = call i64 @TABLE_BYTES()
  %planned = getelementptr i8, ptr %pointers, i64 %table_bytes
  %planned_bytes = call i64 @frame.planned_bytes(ptr %frame)
  %shares = getelementptr i8, ptr %planned, i64 %planned_bytes
  %share_bytes = call i64 @SHARE_BYTES()
  %scratch = getelementptr i8, ptr %shares, i64 %share_bytes
  %threads = call i64 @frame.threads(ptr %frame)
  %unused = call ptr @for.thread(ptr %frame, ptr %shares, i64 %threads)
  call void @frame.pointers.set(ptr %frame, ptr %pointers)
  call void @frame.planned.set(ptr %frame, ptr %planned)
  call void @frame.shares.set(ptr %frame, ptr %shares)
  call void @frame.scratch.set(ptr %frame, ptr %scratch)
  call void @frame.unused.set(ptr %frame, ptr %unused)
  ret void
}

; From something of the first thread's to the same of another's.
define internal ptr @for.thread(ptr %frame, ptr %first, i64 %thread) alwaysinline {
  %each = call i64 @frame.thread_bytes(ptr %frame)
  %offset = mul i64 %each, %thread
  %own = getelementptr i8, ptr %first, i64 %offset
  ret ptr %own
}

define internal ptr @pointer.at(ptr %frame, i64 %buffer) alwaysinline {
  %pointers = call ptr @frame.pointers(ptr %frame)
  %at = getelementptr ptr, ptr %pointers, i64 %buffer
  ret ptr %at
}

define internal ptr @capacity.at(ptr %frame, i64 %buffer) alwaysinline {
  %count = call i64 @BUFFER_COUNT()
  %place = add i64 %count, %buffer
  %at = call ptr @pointer.at(ptr %frame, i64 %place)
  ret ptr %at
}

define internal ptr @pointer(ptr %frame, i64 %buffer) alwaysinline {
  %at = call ptr @pointer.at(ptr %frame, i64 %buffer)
  %pointer = load ptr, ptr %at
  ret ptr %pointer
}

define internal void @set.pointer(ptr %frame, i64 %buffer, ptr %pointer) alwaysinline {
  %at = call ptr @pointer.at(ptr %frame, i64 %buffer)
  store ptr %pointer, ptr %at
  ret void
}

define internal void @start.empty(ptr %frame, i64 %buffer) {
  %unused = call ptr @frame.unused(ptr %frame)
  call void @set.pointer(ptr %frame, i64 %buffer, ptr %unused)
  %capacity_at = call ptr @capacity.at(ptr %frame, i64 %buffer)
  store i64 0, ptr %capacity_at
  ret void
}

; Moves a buffer that is too small into the unused end of the workspace. It at least doubles, so what it leaves
; behind is less than what it has. So does the workspace that is asked for, so a caller needs few tries.
define internal void @grow(ptr %frame, i64 %tasks, i64 %buffer, i64 %count, i64 %element_size, i1 %keeps_contents) {
  %idle = icmp eq i64 %tasks, 0
  br i1 %idle, label %done, label %compare
compare:
  %bytes = call i64 @bytes(ptr %frame, i64 %count, i64 %element_size)
  %capacity_at = call ptr @capacity.at(ptr %frame, i64 %buffer)
  %had = load i64, ptr %capacity_at
  %fits = icmp ule i64 %bytes, %had
  %failed = call i1 @failed(ptr %frame)
  %stays = or i1 %fits, %failed
  br i1 %stays, label %done, label %find
find:
  %doubled = shl i64 %had, 1
  %wanted = call i64 @llvm.umax.i64(i64 %bytes, i64 %doubled)
  %capacity = call i64 @aligned(i64 %wanted)
  %call = call ptr @frame.call(ptr %frame)
  %workspace = call ptr @call.workspace(ptr %call)
  %room = call i64 @call.workspace_size(ptr %call)
  %to = call ptr @frame.unused(ptr %frame)
  %unused = getelementptr i8, ptr %to, i64 %capacity
  %start = ptrtoint ptr %workspace to i64
  %end = ptrtoint ptr %unused to i64
  %used = sub i64 %end, %start
  %beyond = icmp ugt i64 %used, %room
  br i1 %beyond, label %ask, label %move
ask:
  %needed = shl i64 %used, 1
  call void @call.workspace_needed.set(ptr %call, i64 %needed)
  call void @fail.small_workspace(ptr %frame, i1 true, i64 %needed, i64 %room)
  br label %done
move:
  %from = call ptr @pointer(ptr %frame, i64 %buffer)
  %kept = select i1 %keeps_contents, i64 %had, i64 0
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %kept, i1 false)
  call void @set.pointer(ptr %frame, i64 %buffer, ptr %to)
  store i64 %capacity, ptr %capacity_at
  call void @frame.unused.set(ptr %frame, ptr %unused)
  br label %done
done:
  ret void
}

define internal void @exchange(ptr %a, ptr %b) alwaysinline {
  %from_a = load i64, ptr %a
  %from_b = load i64, ptr %b
  store i64 %from_b, ptr %a
  store i64 %from_a, ptr %b
  ret void
}

define internal void @swap(ptr %frame, i64 %buffer, i64 %twin) {
  %pointer = call ptr @pointer.at(ptr %frame, i64 %buffer)
  %twin_pointer = call ptr @pointer.at(ptr %frame, i64 %twin)
  call void @exchange(ptr %pointer, ptr %twin_pointer)
  %capacity = call ptr @capacity.at(ptr %frame, i64 %buffer)
  %twin_capacity = call ptr @capacity.at(ptr %frame, i64 %twin)
  call void @exchange(ptr %capacity, ptr %twin_capacity)
  ret void
}
