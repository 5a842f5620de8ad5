-- A store of format 1 with every kind of event. Every later release must open it: never edit or remake it.
BEGIN TRANSACTION;
CREATE TABLE foretune_format (
	version INTEGER NOT NULL
);
INSERT INTO "foretune_format" VALUES(1);
CREATE TABLE foretune_journal (
	"key" INTEGER NOT NULL, 
	checksum BIGINT NOT NULL, 
	events TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "foretune_journal" VALUES(1099511627776,1568316042,'[{"kind":"settings","token":"33f29245b243","objectives":[["loss",false],["acc",true]],"limits":{"size":[{"$float":"-inf"},10.0]},"steps":2,"seed":7,"space":{"format":1,"parameters":[{"name":"lr","kind":"Float","low":0.001,"high":1,"log":true,"step":null,"live":true,"when":null},{"name":"kind","kind":"Choice","options":[null,true,{"$dict":[["$tuple",[1,2]]]},"\u00e9"],"live":false,"when":null},{"name":"depth","kind":"Int","low":1,"high":4,"log":false,"step":1,"live":false,"when":{"kind":["\u00e9"]}}]}}]');
INSERT INTO "foretune_journal" VALUES(1099511627777,3995688387,'[{"kind":"metadata","values":{"note":"kept","shape":{"$dict":[[1,{"$tuple":[2,3]}]]}}}]');
INSERT INTO "foretune_journal" VALUES(1099511627778,1941477745,'[{"kind":"queue","given":{"lr":0.5,"kind":"\u00e9","depth":2},"config":{"lr":0.5,"kind":"\u00e9","depth":2}}]');
INSERT INTO "foretune_journal" VALUES(1099511627779,1438622834,'[{"kind":"start","trial":0,"config":{"lr":0.5,"kind":"\u00e9","depth":2},"seed":1785508892,"origin":"queued","owner":"elsewhere 30750 5538.45","time":1000000000.0}]');
INSERT INTO "foretune_journal" VALUES(1099511627780,3136023841,'[{"kind":"points","trial":0,"owner":"elsewhere 30750 5538.45","row":0,"steps":[1],"metrics":{"loss":[1.0]},"controls":{"lr":[0.5]}}]');
INSERT INTO "foretune_journal" VALUES(1099511627781,3652190749,'[{"kind":"points","trial":0,"owner":"elsewhere 30750 5538.45","row":1,"steps":[2],"metrics":{"loss":[9.0]},"controls":{}},{"kind":"end","trial":0,"state":"interrupted","reason":"it was interrupted","died":false,"retry":true,"seconds":0.00875026199992135}]');
INSERT INTO "foretune_journal" VALUES(1099511627782,1858936272,'[{"kind":"restart","trial":0,"owner":"elsewhere 30750 5538.45","time":1000000000.0}]');
INSERT INTO "foretune_journal" VALUES(1099511627783,1873824548,'[{"kind":"rewind","trial":0,"step":1}]');
INSERT INTO "foretune_journal" VALUES(1099511627784,494371924,'[{"kind":"points","trial":0,"owner":"elsewhere 30750 5538.45","row":1,"steps":[2],"metrics":{"loss":[0.25],"acc":[0.5]},"controls":{"lr":[0.25]}},{"kind":"end","trial":0,"step":2,"seconds":0.0009321289999206783,"violation":0.0,"values":[0.25,0.5],"final":{"size":5.0},"state":"complete"}]');
INSERT INTO "foretune_journal" VALUES(1099511627785,3823884292,'[{"kind":"queue","given":{"lr":0.25,"kind":null},"config":{"lr":0.25,"kind":null}}]');
INSERT INTO "foretune_journal" VALUES(1099511627786,1349276659,'[{"kind":"start","trial":1,"config":{"lr":0.25,"kind":null},"seed":1585044894,"origin":"queued","owner":"elsewhere 30750 5538.45","time":1000000000.0}]');
INSERT INTO "foretune_journal" VALUES(1099511627787,1290622580,'[{"kind":"points","trial":1,"owner":"elsewhere 30750 5538.45","row":0,"steps":[1],"metrics":{"loss":[3.0],"acc":[0.125]},"controls":{}},{"kind":"end","trial":1,"step":1,"seconds":7.864799954404589e-05,"values":[3.0,0.125],"state":"stopped","reason":"behind"}]');
INSERT INTO "foretune_journal" VALUES(1099511627788,3404515734,'[{"kind":"queue","given":{"lr":0.125,"kind":true},"config":{"lr":0.125,"kind":true}}]');
INSERT INTO "foretune_journal" VALUES(1099511627789,2936426140,'[{"kind":"start","trial":2,"config":{"lr":0.125,"kind":true},"seed":1806950794,"origin":"queued","owner":"elsewhere 30750 5538.45","time":1000000000.0}]');
INSERT INTO "foretune_journal" VALUES(1099511627790,2386760512,'[{"kind":"points","trial":2,"owner":"elsewhere 30750 5538.45","row":0,"steps":[1],"metrics":{"loss":[{"$float":"nan"}],"acc":[{"$float":"-inf"}]},"controls":{}},{"kind":"end","trial":2,"step":1,"seconds":7.454100068571279e-05,"values":[{"$float":"nan"},{"$float":"-inf"}],"state":"diverged","reason":"loss is nan at step 1"}]');
INSERT INTO "foretune_journal" VALUES(1099511627791,914566509,'[{"kind":"start","trial":3,"config":{"lr":0.01,"kind":{"$tuple":[1,2]}},"seed":3,"origin":"given","owner":"elsewhere 30750 5538.45","time":1000000000.0,"tags":{"by":"hand"}}]');
INSERT INTO "foretune_journal" VALUES(1099511627792,504276630,'[{"kind":"end","trial":3,"step":0,"seconds":0.0002308370003447635,"state":"failed","reason":"ValueError: too wide","traceback":"ValueError: too wide\n"}]');
INSERT INTO "foretune_journal" VALUES(1099511627793,1495166875,'[{"kind":"start","trial":4,"config":{"lr":0.02,"kind":null},"seed":1329477511,"origin":"imported","owner":"elsewhere 30750 5538.45","time":1000000000.0},{"kind":"points","trial":4,"owner":"elsewhere 30750 5538.45","row":0,"steps":[1,2],"metrics":{"loss":[0.5,0.125],"acc":[null,0.75]},"controls":{}},{"kind":"end","trial":4,"step":2,"seconds":null,"violation":1.0,"values":[0.125,0.75],"final":{"size":20.0},"state":"complete"}]');
INSERT INTO "foretune_journal" VALUES(1099511627794,3739294306,'[{"kind":"start","trial":5,"config":{"lr":0.5,"kind":"\u00e9","depth":2},"seed":319141476,"origin":"rerun","owner":"elsewhere 30750 5538.45","time":1000000000.0,"tags":{"rerun_of":0}}]');
INSERT INTO "foretune_journal" VALUES(1099511627795,391021350,'[{"kind":"points","trial":5,"owner":"elsewhere 30750 5538.45","row":0,"steps":[2],"metrics":{"loss":[0.375],"acc":[0.5],"size":[5.0]},"controls":{}},{"kind":"end","trial":5,"step":2,"seconds":5.142699956195429e-05,"violation":0.0,"values":[0.375,0.5],"state":"complete"}]');
INSERT INTO "foretune_journal" VALUES(1099511627796,127714406,'[{"kind":"due","trial":1,"protected":true}]');
INSERT INTO "foretune_journal" VALUES(1099511627797,3995287678,'[{"kind":"queue","given":{"lr":0.75,"kind":null},"config":{"lr":0.75,"kind":null}}]');
INSERT INTO "foretune_journal" VALUES(1099511627798,110848389,'[{"kind":"queue","given":{"lr":0.03,"kind":true},"config":{"lr":0.03,"kind":true}}]');
INSERT INTO "foretune_journal" VALUES(1099511627799,2679529985,'[{"kind":"settings","token":"33f29245b243","objectives":[["loss",false],["acc",true]],"limits":{"size":[{"$float":"-inf"},10.0]},"steps":2,"seed":7,"space":{"format":1,"parameters":[{"name":"lr","kind":"Float","low":0.001,"high":0.5,"log":true,"step":null,"live":true,"when":null},{"name":"kind","kind":"Choice","options":[null,true,{"$dict":[["$tuple",[1,2]]]},"\u00e9"],"live":false,"when":null},{"name":"depth","kind":"Int","low":1,"high":4,"log":false,"step":1,"live":false,"when":{"kind":["\u00e9"]}}]}}]');
INSERT INTO "foretune_journal" VALUES(1099511627800,1647846206,'[{"kind":"withdraw","configs":[{"lr":0.75,"kind":null}],"trials":[]}]');
INSERT INTO "foretune_journal" VALUES(1099511627801,226492135,'[{"kind":"start","trial":6,"config":{"lr":0.04,"kind":null},"seed":1580397910,"origin":"given","owner":"elsewhere 30750 5538.45","time":1000000000.0}]');
INSERT INTO "foretune_journal" VALUES(1099511627802,1821166597,'[{"kind":"points","trial":6,"owner":"elsewhere 30750 5538.45","row":0,"steps":[1],"metrics":{"loss":[2.0]},"controls":{}}]');
INSERT INTO "foretune_journal" VALUES(1099511627803,323084264,'[{"kind":"alive","owner":"elsewhere 30750 5538.45","time":1000000000.0}]');
INSERT INTO "foretune_journal" VALUES(2199023255552,1928676205,'[{"kind":"settings","token":"a5def590f3a0","objectives":[["value",false]],"limits":{},"steps":null,"seed":1,"space":{"format":1,"parameters":[{"name":"x","kind":"Normal","mean":0,"std":1,"live":false,"when":null}]}}]');
CREATE TABLE foretune_studies (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "foretune_studies" VALUES(1,'default');
INSERT INTO "foretune_studies" VALUES(2,'other');
COMMIT;
