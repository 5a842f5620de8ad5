-- A store of format 2 with every kind of event that is new in it. Every later release must open it: never edit or remake it.
BEGIN TRANSACTION;
CREATE TABLE foretune_format (
	version INTEGER NOT NULL
);
INSERT INTO "foretune_format" VALUES(2);
CREATE TABLE foretune_journal (
	"key" INTEGER NOT NULL, 
	checksum BIGINT NOT NULL, 
	events TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "foretune_journal" VALUES(1099511627776,3885929342,'[{"kind":"settings","token":"b6ab0a9f21ea","objectives":[["loss",false]],"limits":{},"steps":4,"seed":1,"space":{"format":1,"parameters":[{"name":"lr","kind":"Float","low":0.125,"high":0.5,"log":false,"step":0.125,"live":true,"when":null}]}}]');
INSERT INTO "foretune_journal" VALUES(1099511627777,27765884,'[{"kind":"queue","given":{"lr":0.25},"config":{"lr":0.25}}]');
INSERT INTO "foretune_journal" VALUES(1099511627778,3403163365,'[{"kind":"queue","given":{"lr":0.5},"config":{"lr":0.5}}]');
INSERT INTO "foretune_journal" VALUES(1099511627779,249396657,'[{"kind":"queue","given":{"lr":0.375},"config":{"lr":0.375}}]');
INSERT INTO "foretune_journal" VALUES(1099511627780,3086122441,'[{"kind":"start","trial":0,"config":{"lr":0.25},"seed":2052358322,"origin":"queued","owner":"elsewhere 1 0.00","time":1798890045.1425571}]');
INSERT INTO "foretune_journal" VALUES(1099511627781,3993843105,'[{"kind":"saved","trial":0,"step":0,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627782,1950967104,'[{"kind":"points","trial":0,"owner":"elsewhere 1 0.00","row":0,"steps":[1],"metrics":{"loss":[0.25]},"controls":{"lr":[0.25]}}]');
INSERT INTO "foretune_journal" VALUES(1099511627783,2338983655,'[{"kind":"saved","trial":0,"step":1,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627784,3707253756,'[{"kind":"points","trial":0,"owner":"elsewhere 1 0.00","row":1,"steps":[2],"metrics":{"loss":[0.125]},"controls":{"lr":[0.19736842105263158]}},{"kind":"decision","trial":0,"row":0,"step":2,"action":"pause","reason":"unsure","forecast":0.0625,"spread":0.5}]');
INSERT INTO "foretune_journal" VALUES(1099511627785,1226592824,'[{"kind":"end","trial":0,"step":2,"seconds":0.04456166700038011,"saves_first":true,"values":[0.125],"state":"paused","reason":"unsure"}]');
INSERT INTO "foretune_journal" VALUES(1099511627786,2044391249,'[{"kind":"start","trial":1,"config":{"lr":0.5},"seed":1607784262,"origin":"queued","owner":"elsewhere 1 0.00","time":1798890045.199126}]');
INSERT INTO "foretune_journal" VALUES(1099511627787,2366303365,'[{"kind":"saved","trial":1,"step":0,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627788,238628545,'[{"kind":"points","trial":1,"owner":"elsewhere 1 0.00","row":0,"steps":[1],"metrics":{"loss":[0.5]},"controls":{"lr":[0.5]}}]');
INSERT INTO "foretune_journal" VALUES(1099511627789,3899512771,'[{"kind":"saved","trial":1,"step":1,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627790,2533420095,'[{"kind":"points","trial":1,"owner":"elsewhere 1 0.00","row":1,"steps":[2],"metrics":{"loss":[0.25]},"controls":{"lr":[0.39473684210526316]}},{"kind":"decision","trial":1,"row":0,"step":2,"action":"pause","reason":"unsure","forecast":0.125,"spread":0.5}]');
INSERT INTO "foretune_journal" VALUES(1099511627791,3651465635,'[{"kind":"end","trial":1,"step":2,"seconds":0.017576438000105554,"saves_first":true,"values":[0.25],"state":"paused","reason":"unsure"}]');
INSERT INTO "foretune_journal" VALUES(1099511627792,1435917743,'[{"kind":"decision","trial":0,"row":1,"step":2,"action":"thaw","reason":"the search is ending, and it is among the most promising"},{"kind":"due","trial":0,"protected":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627793,2627576088,'[{"kind":"restart","trial":0,"owner":"elsewhere 1 0.00","time":1798890045.2453103}]');
INSERT INTO "foretune_journal" VALUES(1099511627794,1844901245,'[{"kind":"rewind","trial":0,"step":2}]');
INSERT INTO "foretune_journal" VALUES(1099511627795,616776493,'[{"kind":"saved","trial":0,"step":2,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627796,104116631,'[{"kind":"points","trial":0,"owner":"elsewhere 1 0.00","row":2,"steps":[3],"metrics":{"loss":[0.08333333333333333]},"controls":{"lr":[0.13157894736842105]}}]');
INSERT INTO "foretune_journal" VALUES(1099511627797,1101297771,'[{"kind":"saved","trial":0,"step":3,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627798,1414071915,'[{"kind":"points","trial":0,"owner":"elsewhere 1 0.00","row":3,"steps":[4],"metrics":{"loss":[0.0625]},"controls":{"lr":[0.06578947368421054]}},{"kind":"end","trial":0,"step":4,"seconds":0.07077075000051991,"saves_first":true,"values":[0.0625],"state":"complete"}]');
INSERT INTO "foretune_journal" VALUES(1099511627799,2878679867,'[{"kind":"shelve","trials":[1],"reason":"it was paused when the budget ran out","compute":null}]');
INSERT INTO "foretune_journal" VALUES(1099511627800,3819768575,'[{"kind":"unshelve","trials":[1]}]');
INSERT INTO "foretune_journal" VALUES(1099511627801,1369630045,'[{"kind":"start","trial":2,"config":{"lr":0.375},"seed":1779595570,"origin":"queued","owner":"elsewhere 1 0.00","time":1798890045.3502553}]');
INSERT INTO "foretune_journal" VALUES(1099511627802,671254505,'[{"kind":"saved","trial":2,"step":0,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627803,301338989,'[{"kind":"points","trial":2,"owner":"elsewhere 1 0.00","row":0,"steps":[1],"metrics":{"loss":[0.375]},"controls":{"lr":[0.375]}}]');
INSERT INTO "foretune_journal" VALUES(1099511627804,1298513071,'[{"kind":"saved","trial":2,"step":1,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627805,1975560509,'[{"kind":"points","trial":2,"owner":"elsewhere 1 0.00","row":1,"steps":[2],"metrics":{"loss":[0.1875]},"controls":{"lr":[0.29605263157894735]}},{"kind":"decision","trial":2,"row":0,"step":2,"action":"pause","reason":"unsure","forecast":0.09375,"spread":0.5}]');
INSERT INTO "foretune_journal" VALUES(1099511627806,2605583970,'[{"kind":"end","trial":2,"step":2,"seconds":0.05776688399964769,"saves_first":true,"values":[0.1875],"state":"paused","reason":"unsure"}]');
INSERT INTO "foretune_journal" VALUES(1099511627807,354792609,'[{"kind":"shelve","trials":[1,2],"reason":"it was paused when the budget ran out","compute":3.0}]');
INSERT INTO "foretune_journal" VALUES(2199023255552,3271770260,'[{"kind":"settings","token":"d027fb6ef1c5","objectives":[["loss",false]],"limits":{},"steps":4,"seed":1,"space":{"format":1,"parameters":[{"name":"lr","kind":"Float","low":0.125,"high":0.5,"log":false,"step":0.125,"live":true,"when":null}]}}]');
INSERT INTO "foretune_journal" VALUES(2199023255553,8900988,'[{"kind":"start","trial":0,"config":{"lr":0.375},"seed":2052358322,"origin":"sampled","owner":"elsewhere 1 0.00","time":1798890045.5239818,"tags":{"generation":0}}]');
INSERT INTO "foretune_journal" VALUES(2199023255554,3993843105,'[{"kind":"saved","trial":0,"step":0,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(2199023255555,4307707,'[{"kind":"points","trial":0,"owner":"elsewhere 1 0.00","row":0,"steps":[1],"metrics":{"loss":[0.375]},"controls":{"lr":[0.375]}}]');
INSERT INTO "foretune_journal" VALUES(2199023255556,2338983655,'[{"kind":"saved","trial":0,"step":1,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(2199023255557,3816606166,'[{"kind":"points","trial":0,"owner":"elsewhere 1 0.00","row":1,"steps":[2],"metrics":{"loss":[0.1875]},"controls":{"lr":[0.29605263157894735]}},{"kind":"decision","trial":0,"row":0,"step":2,"action":"go on","reason":"loss 0.1875 ranks 1 of 1 at step 2"}]');
INSERT INTO "foretune_journal" VALUES(2199023255558,616776493,'[{"kind":"saved","trial":0,"step":2,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(2199023255559,147154370,'[{"kind":"snapshots","trial":0,"steps":[2]}]');
INSERT INTO "foretune_journal" VALUES(2199023255560,1473992869,'[{"kind":"points","trial":0,"owner":"elsewhere 1 0.00","row":2,"steps":[3],"metrics":{"loss":[0.125]},"controls":{"lr":[0.19736842105263158]}}]');
INSERT INTO "foretune_journal" VALUES(2199023255561,1101297771,'[{"kind":"saved","trial":0,"step":3,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(2199023255562,1911636765,'[{"kind":"points","trial":0,"owner":"elsewhere 1 0.00","row":3,"steps":[4],"metrics":{"loss":[0.09375]},"controls":{"lr":[0.0986842105263158]}},{"kind":"end","trial":0,"step":4,"seconds":0.10060202899876458,"saves_first":true,"values":[0.09375],"state":"complete"}]');
INSERT INTO "foretune_journal" VALUES(2199023255563,589714482,'[{"kind":"start","trial":1,"config":{"lr":0.25},"seed":1607784262,"origin":"sampled","owner":"elsewhere 1 0.00","time":1798890045.6367135,"tags":{"generation":0}}]');
INSERT INTO "foretune_journal" VALUES(2199023255564,2366303365,'[{"kind":"saved","trial":1,"step":0,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(2199023255565,4202829183,'[{"kind":"points","trial":1,"owner":"elsewhere 1 0.00","row":0,"steps":[1],"metrics":{"loss":[0.25]},"controls":{"lr":[0.25]}}]');
INSERT INTO "foretune_journal" VALUES(2199023255566,3899512771,'[{"kind":"saved","trial":1,"step":1,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(2199023255567,2680305319,'[{"kind":"points","trial":1,"owner":"elsewhere 1 0.00","row":1,"steps":[2],"metrics":{"loss":[0.125]},"controls":{"lr":[0.19736842105263158]}},{"kind":"decision","trial":1,"row":0,"step":2,"action":"go on","reason":"loss 0.125 ranks 1 of 2 at step 2"}]');
INSERT INTO "foretune_journal" VALUES(2199023255568,1204066825,'[{"kind":"saved","trial":1,"step":2,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(2199023255569,2973679146,'[{"kind":"snapshots","trial":1,"steps":[2]}]');
INSERT INTO "foretune_journal" VALUES(2199023255570,1691357208,'[{"kind":"points","trial":1,"owner":"elsewhere 1 0.00","row":2,"steps":[3],"metrics":{"loss":[0.08333333333333333]},"controls":{"lr":[0.13157894736842105]}}]');
INSERT INTO "foretune_journal" VALUES(2199023255571,581149007,'[{"kind":"saved","trial":1,"step":3,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(2199023255572,3980654096,'[{"kind":"points","trial":1,"owner":"elsewhere 1 0.00","row":3,"steps":[4],"metrics":{"loss":[0.0625]},"controls":{"lr":[0.06578947368421054]}},{"kind":"end","trial":1,"step":4,"seconds":0.09165353000025789,"saves_first":true,"values":[0.0625],"state":"complete"}]');
INSERT INTO "foretune_journal" VALUES(2199023255573,1049634396,'[{"kind":"snapshots","trial":0,"steps":[]},{"kind":"saved","trial":0,"step":null,"resumable":false}]');
INSERT INTO "foretune_journal" VALUES(2199023255574,1164316439,'[{"kind":"start","trial":2,"config":{"lr":0.125},"seed":1607784262,"origin":"sampled","owner":"elsewhere 1 0.00","time":1798890045.7550013,"tags":{"generation":1},"parent":1,"stamp":2}]');
INSERT INTO "foretune_journal" VALUES(2199023255575,2148467157,'[{"kind":"rewind","trial":2,"step":3}]');
INSERT INTO "foretune_journal" VALUES(2199023255576,2276182563,'[{"kind":"saved","trial":2,"step":3,"resumable":true}]');
INSERT INTO "foretune_journal" VALUES(2199023255577,2505964844,'[{"kind":"points","trial":2,"owner":"elsewhere 1 0.00","row":3,"steps":[4],"metrics":{"loss":[0.03125]},"controls":{"lr":[0.03289473684210527]}},{"kind":"end","trial":2,"step":4,"seconds":0.021933957999863196,"saves_first":true,"values":[0.03125],"state":"complete"}]');
INSERT INTO "foretune_journal" VALUES(2199023255578,620026473,'[{"kind":"saved","trial":1,"step":null,"resumable":false}]');
CREATE TABLE foretune_studies (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "foretune_studies" VALUES(1,'frozen');
INSERT INTO "foretune_studies" VALUES(2,'population');
COMMIT;
