// Stands in for Win32.cs and Cuda.cs. It reads and writes memory at Windows' documented offsets and not through
// our structures. Its synthetic world is a folder: sessions are files, and events are lines of a spool.
namespace GpuWitness
{
    using System;
    using System.Collections.Generic;
    using System.Diagnostics;
    using System.IO;
    using System.Runtime.InteropServices;
    using System.Threading;

    public static class Win32
    {
        static readonly string World = "WORLD";
        static readonly long Started = Stopwatch.GetTimestamp();
        static string reading;
        static EventCallback callback;
        static Guid provider;

        public static string At(string name) { return Path.Combine(World, name); }
        static void Expect(bool truth, string what) { if (!truth) throw new ArgumentException(what); }

        public static uint StartTraceW(out ulong session, string name, IntPtr p)
        {
            session = 7;
            Expect(Marshal.ReadInt32(p, 0) >= Marshal.ReadInt32(p, 116) + 2 * name.Length + 2, "room for the name");
            Expect(Marshal.ReadInt32(p, 40) == 1 && Marshal.ReadInt32(p, 44) == 0x20000, "clock and flags");
            Expect(Marshal.ReadInt32(p, 64) == 0x100 && Marshal.ReadInt32(p, 112) == 0, "real time, and no file");
            if (File.Exists(At("denied"))) return 5;
            if (File.Exists(At(name))) return 183;
            File.WriteAllText(At(name), Process.GetCurrentProcess().Id.ToString());
            return 0;
        }

        public static uint ControlTraceW(ulong session, string name, IntPtr p, uint code)
        {
            if (!File.Exists(At(name))) return 4201;
            if (File.Exists(At("lost"))) Marshal.WriteInt32(p, 88, 3);
            if (code == 1) File.Delete(At(name));
            return 0;
        }

        public static uint EnableTraceEx2(ulong session, ref Guid guid, uint code, byte level, ulong any, ulong all,
            uint timeout, IntPtr parameters)
        {
            Expect(session == 7 && any == 0x841 && guid == new Guid("802ec45a-1e99-4b83-9920-87c98277ba9d"), "provider");
            provider = guid;
            if (code == 2) foreach (string line in File.ReadAllLines(At("rundown"))) Deliver(line, Stopwatch.GetTimestamp());
            return 0;
        }

        public static ulong OpenTraceW(IntPtr logfile)
        {
            Expect(Marshal.ReadInt32(logfile, 28) == 0x10001100, "mode");
            reading = Marshal.PtrToStringUni(Marshal.ReadIntPtr(logfile, 8));
            callback = (EventCallback)Marshal.GetDelegateForFunctionPointer(Marshal.ReadIntPtr(logfile, 424), typeof(EventCallback));
            return 9;
        }

        public static uint ProcessTrace(ref ulong consumer, uint count, IntPtr start, IntPtr end)
        {
            int done = 0;
            for (bool running = true; running; Thread.Sleep(20))
            {
                running = File.Exists(At(reading));
                string[] lines = File.ReadAllText(At("spool")).Split('\n');
                for (; done < lines.Length - 1; done++) Deliver(lines[done], long.Parse(lines[done].Split(' ')[0]));
            }
            // "There may be a several-second delay before the function returns."
            if (File.Exists(At("lingers"))) Thread.Sleep(int.Parse(File.ReadAllText(At("lingers"))));
            return 0;
        }

        // "time id version payload"
        static void Deliver(string line, long time)
        {
            string[] words = line.Split(' ');
            byte[] payload = Convert.FromBase64String(words[3]);
            using (Block record = new Block(112), data = new Block(payload.Length))
            {
                Marshal.Copy(payload, 0, data.Address, payload.Length);
                Marshal.WriteInt64(record.Address, 16, time);
                Marshal.Copy(provider.ToByteArray(), 0, record.Address + 24, 16);
                Marshal.WriteInt16(record.Address, 40, short.Parse(words[1]));
                Marshal.WriteByte(record.Address, 42, byte.Parse(words[2]));
                Marshal.WriteInt16(record.Address, 86, (short)payload.Length);
                Marshal.WriteIntPtr(record.Address, 96, data.Address);
                callback(record.Address);
            }
        }

        public static uint CloseTrace(ulong consumer) { return 0; }
        public static uint PdhOpenQueryW(string source, IntPtr user, out IntPtr query) { query = user; return 0; }
        public static uint PdhCollectQueryData(IntPtr query) { return 0; }

        public static uint PdhAddEnglishCounterW(IntPtr query, string path, IntPtr user, out IntPtr counter)
        {
            counter = user;
            return path == @"\GPU Engine(*)\Running Time" ? 0 : 0xC0000BB8;
        }

        // "percent name": each instance is that busy.
        public static uint PdhGetRawCounterArrayW(IntPtr counter, ref int size, out int count, IntPtr items)
        {
            string[] lines = File.ReadAllLines(At("counters"));
            count = lines.Length;
            if (size < 48 * count) { size = 48 * count; return 0x800007D2; }
            for (int index = 0; index < count; index++)
            {
                string[] words = lines[index].Split(new[] { ' ' }, 2);
                long ticks = (Stopwatch.GetTimestamp() - Started) / 100 * long.Parse(words[0]) / 100;
                Marshal.WriteIntPtr(items, 48 * index, Marshal.StringToHGlobalUni(words[1]));
                Marshal.WriteInt64(items, 48 * index + 24, ticks);
            }
            return 0;
        }

        public static int D3DKMTEnumAdapters2(ref AdapterList list)
        {
            list.Count = 3;
            long[] luids = { 0x10000B750, 0xDABC, 0x17099 };
            for (int index = 0; list.Entries != IntPtr.Zero && index < 3; index++)
            {
                Marshal.WriteInt32(list.Entries, 20 * index, index);
                Marshal.WriteInt64(list.Entries, 20 * index + 4, luids[index]);
            }
            return 0;
        }

        public static int D3DKMTQueryAdapterInfo(ref AdapterQuery query)
        {
            Expect(query.Type == 6 && query.Size == 12, "adapter address");
            Marshal.Copy(query.Handle == 1 ? new[] { 10, 0, 0 } : new[] { 0, 2, 0 }, 0, query.Data, 3);
            return query.Handle == 2 ? -1 : 0;  // a software adapter has no address
        }

        public static int D3DKMTCloseAdapter(ref uint handle) { return 0; }

        public static Dictionary<int, string> ProcessNames()
        {
            return new Dictionary<int, string> { { 2796, "dwm" }, { 27016, "vmwp" }, { 808, "\u6E32\u67D3 \"x\"\uD800" } };
        }
    }

    public static class Cuda
    {
        public static int cuInit(uint flags) { return File.Exists(Win32.At("denied")) ? 100 : 0; }
        public static int cuDeviceGet(out int device, int ordinal) { return device = 0; }
        public static int cuCtxCreate_v2(out IntPtr context, uint flags, int device) { context = IntPtr.Zero; return 0; }
        public static int cuModuleLoadData(out IntPtr module, string image) { module = IntPtr.Zero; return image.Contains(".entry spin") ? 0 : 200; }
        public static int cuModuleGetFunction(out IntPtr kernel, IntPtr module, string name) { kernel = module; return 0; }
        public static int cuMemAlloc_v2(out long memory, ulong size) { memory = 4096; return 0; }
        public static int cuCtxSynchronize() { return 0; }

        public static int cuLaunchKernel(IntPtr kernel, uint gx, uint gy, uint gz, uint bx, uint by, uint bz, uint shared,
            IntPtr stream, IntPtr[] arguments, IntPtr extra)
        {
            File.AppendAllText(Win32.At("launches"), Environment.GetEnvironmentVariable("CUDA_VISIBLE_DEVICES") + " "
                + Marshal.ReadInt64(arguments[0]) + " " + Marshal.ReadInt64(arguments[1]) + "\n");
            return 0;
        }
    }
}
